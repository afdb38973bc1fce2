"""JAX's own cache, which a command turns on for the single operations that the package's `jit` never sees.

JAX's own size limit needs a lock that some network drives lack, and reads the whole folder for each entry that it
adds. It also never replaces a damaged entry. So both are seen to here.
"""

import contextlib
import glob
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from conjugax.runtime import cache

_FOLDER = "JAX_COMPILATION_CACHE_DIR"
# JAX tells of a bad entry by a plain UserWarning, so its text is all there is to go by.
_JAX_WARNING = re.compile(r"Error (reading|writing) persistent compilation cache entry for '(.*?)': ")


@contextlib.contextmanager
def kept_on_disk() -> Iterator[None]:
    """A block in which JAX is first imported, and then keeps what it compiles.

    A folder that the user has named for JAX may serve other programs too, so its size is left to them.
    """
    folder = cache.folder()
    if folder is None:
        yield
        return
    os.environ[cache.SETTING] = str(folder)  # or naming it to JAX would move it
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110, never raises
    if os.access(nearest, os.W_OK):
        os.environ.setdefault(_FOLDER, str(folder))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    try:
        yield
    finally:
        if "jax" in sys.modules and os.environ.get(_FOLDER) == str(folder):
            cache.trim(folder, cache.MOST_BYTES)


def mend(warning: str) -> str | None:
    """If JAX is warning of a bad entry, removes it and returns a note for the user.

    JAX warns before it compiles the program again, so a sound entry takes the place of one that could not be read.
    """
    found = _JAX_WARNING.match(warning)
    if found is None or _FOLDER not in os.environ:
        return None
    action, program = found.groups()
    folder = Path(os.environ[_FOLDER])
    for path in folder.glob(f"{glob.escape(program)}-*-cache"):
        cache.remove(path)
    if action == "reading":
        return f"A compiled program in {folder} was damaged, so it is compiled again."
    return f"Compiled programs cannot be kept in {folder}, which may be full. That only costs time."
