import io
import re
import sys

from conjugax.cli import terminal as _terminal


def test_a_log_gets_the_time_left_at_the_pace_since_compilation(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(_terminal.time, "monotonic", lambda: now)
    with _terminal.progress() as advance:
        for done in range(11):
            now = 100 + 2 * done if done else 0
            advance("Fitting", done, 10)
    assert capsys.readouterr().err.splitlines() == [
        "Fitting...",
        "Fitting: 20%, about 16 s left",
        "Fitting: 50%, about 10 s left",
        "Fitting: 80%, about 4 s left",
    ]


def test_a_terminal_gets_a_bar_with_a_time(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with _terminal.progress() as advance:
        for done in range(6):
            advance("Fitting", done, 10)
    assert re.search(r"Fitting.*━.*50%.*\d\d:\d\d", terminal.getvalue())
