"""Readers of users' CSV, JSON, GRIB and ERA5 files."""
