"""Pure functions from a forecast to limits, status and risk, and the responses that every view shows."""
