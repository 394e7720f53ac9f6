"""Searching a method's settings."""
