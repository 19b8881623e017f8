"""From weather models and reports to a forecast: arrays in and out, with no storage and no network."""
