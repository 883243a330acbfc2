"""Finding objects in images."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._engine import Engine

#: Spelt as on the command line, or as numbers.
Setting = str | float | Sequence[float]


class Detection(NamedTuple):
    """A box in the original image's pixels. `label` is the class's name, or `class N` if the engine holds none."""

    left: float
    top: float
    right: float
    bottom: float
    score: float
    class_id: int
    label: str


def _spelt(setting: Setting, separator: str) -> str:
    return setting if isinstance(setting, str) else separator.join(map(str, np.ravel(setting).tolist()))


class Detector:
    """Recognises a detection network's head from the engine's outputs. Any thread may call it."""

    def __init__(
        self,
        engine: Engine,
        *,
        threshold: float | None = None,
        iou: float = 0.45,
        anchors: Iterable[float] = (),
        y_first: bool | None = None,
        resize: Setting = "",
        crop: Setting = "",
        filter: str = "",
        channels: str = "",
        mean: Setting = "",
        scale: Setting = "",
    ) -> None:
        self._native = _native.make_detector(
            engine._native,
            threshold=None if threshold is None else float(threshold),
            iou=float(iou),
            anchors=[float(anchor) for anchor in anchors],
            y_first=None if y_first is None else bool(y_first),
            resize=_spelt(resize, "x"),
            crop=_spelt(crop, "x"),
            filter=filter,
            channels=channels,
            mean=_spelt(mean, ","),
            scale=_spelt(scale, ","),
        )
        self.head = self._native.head()
        self.labels = self._native.labels()

    def __call__(self, image: Any) -> list[Detection]:
        """Takes grey or RGB pixels: a PIL image, or uint8 [height, width, channels]. The best come first."""
        return [Detection(*box, self._label(box[-1])) for box in self._native.detect(np.atleast_3d(image))]

    def _label(self, class_id: int) -> str:
        return self.labels[class_id] if 0 <= class_id < len(self.labels) else f"class {class_id}"
