"""The HTTP API. It only reads from the database."""
