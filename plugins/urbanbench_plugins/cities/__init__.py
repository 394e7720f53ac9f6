"""Built-in cities."""
