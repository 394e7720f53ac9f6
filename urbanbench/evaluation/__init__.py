"""From an embedding and labels to scores."""
