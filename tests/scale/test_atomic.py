import subprocess
import sys

import pytest

from conjugax.errors import FileError
from conjugax.runtime.atomic import locked, remove_unfinished

WRITER = """
import sys
from conjugax.runtime.atomic import locked, replacing
with locked(sys.argv[1]), replacing(sys.argv[1]) as temporary:
    temporary.write_text("half")
    print(flush=True)
    input()
"""


def test_a_lock_excludes_others_and_dies_with_its_process(tmp_path):
    path = tmp_path / "model[1].cjx"
    path.write_text("whole")
    with subprocess.Popen([sys.executable, "-c", WRITER, path], stdin=-1, stdout=-1) as writer:
        writer.stdout.readline()
        with pytest.raises(FileError, match="another command is writing it"), locked(path):
            pass
        writer.kill()
    with locked(path):
        remove_unfinished(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "whole"
