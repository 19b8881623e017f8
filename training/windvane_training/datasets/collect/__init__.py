"""Downloads years of GFS, ERA5 and reports for training, and stores them in the data directory."""
