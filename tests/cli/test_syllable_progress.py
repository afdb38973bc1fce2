import io
import re
import sys

from conjugax.cli import terminal


def test_a_log_gets_the_time_left_at_the_pace_since_compilation(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(terminal.time, "monotonic", lambda: now)
    with terminal.progress() as advance:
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
    screen = io.StringIO()
    screen.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    with terminal.progress() as advance:
        for done in range(6):
            advance("Fitting", done, 10)
    assert re.search(r"Fitting.*━.*50%.*\d\d:\d\d", screen.getvalue())
