"""The scheduler and its jobs, which are the only writers to the database."""
