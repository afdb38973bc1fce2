"""The software and hardware at hand."""

import platform
from importlib import metadata
from typing import Any

import jax

from conjugax.chains import native


def environment() -> dict[str, Any]:
    """The versions, the devices, and whether the C++ kernels are in use."""
    versions = {name: metadata.version(name) for name in ("conjugax", "jax", "jaxlib", "numpy", "scipy")}
    return {
        "versions": versions | {"python": platform.python_version()},
        "devices": [str(device) for device in jax.devices()],
        "native": native.available(),
    }
