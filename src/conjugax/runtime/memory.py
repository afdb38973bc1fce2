"""The memory budget: how much of the data, and of what is computed from them, may be held at once."""

import numbers
import re

from conjugax.errors import ModelError
from conjugax.runtime.messages import called

Memory = int | str | None

DEFAULT = 2**30
_LEAST = 2**16
_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])i?)?b?\s*", re.IGNORECASE)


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
