"""What a result was made from, and with."""

import hashlib
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

import jax

from conjugax.errors import FileError


def environment() -> dict[str, Any]:
    """The versions, the devices, and whether the C++ kernels are in use."""
    packages = ("conjugax", "jax", "jaxlib", "numpy", "scipy")
    return {
        "versions": {name: metadata.version(name) for name in packages}
        | {"python": platform.python_version()},
        "devices": [str(device) for device in jax.devices()],
        "native": False,
    }


def sha256(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise FileError(f"{path}: cannot read it ({error.strerror or error}).") from error
