"""Running the code blocks of a page of the manual, in order and in the working folder."""

import re
import shlex
import sys
import types
from pathlib import Path

from tests.cli.running import succeed

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


def lines(page):
    """The shell commands, without their comments."""
    words = (shlex.split(line, comments=True) for block in blocks(page, "sh") for line in block.splitlines())
    return [" ".join(each) for each in words if each]


def python(page):
    """The module that the blocks add up to."""
    module = sys.modules["page"] = types.ModuleType("page")
    for code in blocks(page, "python"):
        exec(compile(code, page, "exec"), vars(module))
    return module


def shell(page, smaller=None):
    """The outcome of each `conjugax` command. `smaller` maps how one starts to further flags, which save time."""
    commands = [line.removeprefix("conjugax ") for line in lines(page) if line.startswith("conjugax ")]
    return [
        succeed(
            " ".join([line, *(flags for start, flags in (smaller or {}).items() if line.startswith(start))])
        )
        for line in commands
    ]
