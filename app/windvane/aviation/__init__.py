"""METAR and TAF parsing, runways, limits and exceedance probability, as pure functions."""
