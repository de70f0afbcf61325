import io
import sys

import pytest

import howsure
from howsure.common import progress
from tests.repairs.cases import table


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "patience", "shown"),
    [(Terminal, 0, True), (Terminal, 60, False), (io.StringIO, 0, False)],
)
def test_only_a_long_fit_on_a_terminal_shows_progress(stream, patience, shown, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", err := stream())
    monkeypatch.setattr(progress, "PATIENCE", patience)
    howsure.fit(table("binary", 100))
    assert "Fitting" in err.getvalue() if shown else not err.getvalue()
