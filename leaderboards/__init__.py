"""The published records, and the scripts that turn them into tables."""
