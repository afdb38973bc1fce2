"""Running a command in this process."""

import contextlib
import io
import json
from typing import NamedTuple

import pandas as pd
import pytest

from conjugax.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def table(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out))

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


def run(line):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), pytest.raises(SystemExit) as stop:
        main(line.split())
    return Outcome(stop.value.code, out.getvalue(), err.getvalue())


def succeed(line):
    outcome = run(line)
    assert outcome.status == 0, outcome.err
    return outcome
