"""A fair, fast and extensible benchmark suite for urban region embedding."""

import lazy_loader

# The public names are in __init__.pyi. Each is imported on first use, so help and reports need no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
