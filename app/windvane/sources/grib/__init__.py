"""Decodes GRIB at selected points, for the mirrors and for users' files."""
