"""From a city without labels to an embedding."""
