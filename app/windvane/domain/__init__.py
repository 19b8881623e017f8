"""Records, airports, flights, times, units and weather model definitions."""
