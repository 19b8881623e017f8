"""Builds each bundle: loads its data, and fits, exports and scores its network."""
