"""Cities: what they hold, and how they are downloaded and stored."""
