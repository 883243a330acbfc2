"""Lets a GPU work while TorchDynamo checks a call's guards, which takes up to 0.3 ms for a model with many layers.

An engine changes nothing, so a run that turns out to be for the wrong graph only costs time. A guard that always
passes starts the run: TorchDynamo tries those of the frame as a whole before those of each module and tensor.
"""

import threading
import weakref
from collections.abc import Callable, Sequence
from operator import is_
from typing import Any, Generic, TypeVar

from torch._dynamo.guards import install_guard
from torch._dynamo.source import GlobalStateSource

Run = TypeVar("Run")
#: After a wasted run, so many calls wait for their guards.
_CALLS_TO_SIT_OUT = 100


class HeadStart(Generic[Run]):
    """Make it while the graph is compiled. `start` is given what `placeholders` will stand for, if the guards pass."""

    def __init__(self, placeholders: Sequence[Any], start: Callable[..., Run | None]) -> None:
        self._start = weakref.WeakMethod(start)
        self._thread = threading.local()
        self._sitting_out = 0
        # These are TorchDynamo's own expressions over the frame's locals, such as L['args'][0].
        paths = [node._dynamo_source.make_guard(self._install).name for node in placeholders]
        self._find = eval(f"lambda L: ({', '.join(paths)},)", {})
        install_guard(GlobalStateSource().make_guard(self._install))

    def _install(self, builder: Any, _: Any) -> None:
        code = ["___ferrule_head_start(L)"]
        builder.add_python_lambda_leaf_guard_to_root(
            code, code, closure_vars={"___ferrule_head_start": self._guard}, is_epilogue=False
        )

    def _guard(self, frame: dict[str, Any]) -> bool:
        if self._thread.__dict__.pop("run", None):
            self._sitting_out = _CALLS_TO_SIT_OUT
        if self._sitting_out > 0:
            self._sitting_out -= 1
            return True
        try:
            found = self._find(frame)
            run = (start := self._start()) and start(*found)
        except Exception:
            # Nothing has been checked yet, so the frame may hold anything. The call will meet a real fault again.
            self._sitting_out = _CALLS_TO_SIT_OUT
            return True
        if run:
            self._thread.run = found, run
        return True

    def take(self, arguments: Sequence[Any]) -> Run | None:
        """What this thread has started, if it was for these very objects."""
        found, run = self._thread.__dict__.pop("run", (None, None))
        return run if found and all(map(is_, found, arguments)) else None
