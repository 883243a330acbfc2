"""The bar that a long build shows."""

import io
import sys

import ferrule
import pytest
from ferrule import _progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


class Interrupting(Terminal):
    def write(self, _):
        raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("stream", "patience", "shows"),
    [(Terminal, 0, True), (Notebook, 0, True), (io.StringIO, 0, False), (Terminal, 999, False)],
)
def test_a_bar_is_drawn_only_for_someone_who_waits(layer, monkeypatch, stream, patience, shows):
    monkeypatch.setattr(_progress, "_PATIENCE_SECONDS", patience)
    monkeypatch.setattr(sys, "stderr", stream())
    ferrule.build(layer)
    assert ("ferrule: planning" in sys.stderr.getvalue()) == shows
    assert sys.stderr.getvalue().endswith(" \r") == shows


def test_an_interrupt_while_it_draws_ends_the_build(layer, monkeypatch):
    monkeypatch.setattr(_progress, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", Interrupting())
    with pytest.raises(KeyboardInterrupt):
        ferrule.build(layer)
