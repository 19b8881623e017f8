"""Hindcasts, and the scores of past forecasts against the reports."""
