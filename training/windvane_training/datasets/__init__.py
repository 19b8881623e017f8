"""Collects and reads history, and builds training cases from it."""
