"""Models in which a discrete state picks how each frame is emitted: HMMs, their relatives, and mixtures."""

import lazy_loader

# `cx.emissions` and `cx.transitions` are looked up here, perhaps before any model has imported them.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["emissions", "transitions"])
