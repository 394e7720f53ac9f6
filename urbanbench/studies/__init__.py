"""Sets of runs that answer one question about a method."""
