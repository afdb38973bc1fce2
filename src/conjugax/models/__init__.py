"""The models. Each is imported on first use, so a small fit does not wait for the networks' libraries."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
