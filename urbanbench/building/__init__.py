"""From a TOML file and the raw files that it names to a city."""
