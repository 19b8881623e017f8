"""The database, which is all that the jobs and the web process share."""
