"""Built-in encoders, fusions, losses and balancers."""
