"""Trained networks: their bundles, the registry, and one module to run each kind."""
