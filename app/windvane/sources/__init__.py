"""Clients of the external services."""
