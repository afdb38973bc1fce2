"""The memory budget: how much of the data, and of what is computed from them, may be held at once."""

import contextlib
import numbers
import re
from collections.abc import Iterator
from pathlib import Path

from conjugax.errors import ModelError
from conjugax.runtime.messages import called

Memory = int | str | None

DEFAULT = 2**30
_LEAST = 2**16
_GROUPS = Path("/proc/self/cgroup")
_LIMITS = Path("/sys/fs/cgroup")
_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])i?)?b?\s*", re.IGNORECASE)


def spare() -> int:
    """A quarter of the machine's memory, or of what a container or a cluster's job may use."""
    import psutil

    return min([psutil.virtual_memory().total, *_control_group_limits()]) // 4


def _control_group_limits() -> Iterator[int]:
    """Those of this process's groups and of all above them, in either of Linux's two layouts."""
    lines = _GROUPS.read_text().splitlines() if _GROUPS.exists() else []
    for _, controller, group in (line.split(":", 2) for line in lines):
        if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                with contextlib.suppress(OSError, ValueError):  # there is none at this level, or it is "max"
                    yield int((_LIMITS / controller / folder / name).read_text())


def budget(memory: Memory) -> int:
    """Bytes, from a number of them or a size such as "2G", "500MB" or "1.5 GiB". Units are powers of 1,024."""
    if memory is None:
        return DEFAULT
    if isinstance(memory, str) and (match := _SIZE.fullmatch(memory)):
        size = int(float(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower()))
    elif isinstance(memory, numbers.Real) and float(memory).is_integer():
        size = int(memory)
    else:
        raise ModelError(f"{called('memory')} must be a size such as 2G or 500M, not {memory!r}.")
    if size < _LEAST:
        raise ModelError(
            f"{called('memory')} must be at least 64K, and {memory} is {size} bytes. Give a size such as 2G."
        )
    return size
