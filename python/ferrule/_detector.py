"""Finding objects in images."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._detection import Detection, to_native
from ._engine import Engine
from ._errors import InputError
from ._images import is_batch, pixels_of

#: Spelt as on the command line, or as numbers.
Setting = str | float | Sequence[float]
#: The names in order, by number, or in a file.
Labels = Iterable[str] | Mapping[int, str] | str | os.PathLike[str]

_MOST_CLASSES = 1 << 20


class Frame(NamedTuple):
    """A frame of a video, with its place in it, its seconds since the first, and its RGB pixels if they were wanted."""

    number: int
    time: float
    image: NDArray[np.uint8] | None
    detections: list[Detection]


def _spelt(setting: Setting, separator: str) -> str:
    return setting if isinstance(setting, str) else separator.join(map(str, np.ravel(setting).tolist()))


def _names(labels: Labels) -> Sequence[str]:
    if isinstance(labels, (str, os.PathLike)):
        return _native.read_labels(os.fspath(labels))
    if not isinstance(labels, Mapping):
        return list(labels)
    # A map that has been through JSON has its numbers as text.
    if not all(str(key).isdecimal() and int(key) < _MOST_CLASSES for key in labels):
        raise InputError("invalid_argument", "the labels' keys are not class numbers", hint="map each number to a name")
    by_number = {int(key): name for key, name in labels.items()}
    return [by_number.get(number, "") for number in range(max(by_number, default=-1) + 1)]


class Detector:
    """Recognises a detection network's head from the engine's outputs. Any thread may call it."""

    def __init__(
        self,
        engine: Engine,
        *,
        threshold: float | None = None,
        iou: float = 0.45,
        labels: Labels = (),
        classes: Iterable[int | str] | int | str | None = None,
        batch: int = 0,
        anchors: Iterable[float] = (),
        y_first: bool | None = None,
        on_device: bool | None = None,
        config: str | os.PathLike[str] | None = None,
        resize: Setting = "",
        crop: Setting = "",
        filter: str = "",
        channels: str = "",
        mean: Setting = "",
        scale: Setting = "",
    ) -> None:
        wanted = [] if classes is None else [classes] if isinstance(classes, (str, int)) else list(classes)
        if classes is not None and not wanted:
            raise InputError("invalid_argument", "the list of classes is empty", hint="pass None to report them all")
        self._native = _native.make_detector(
            engine._native,
            threshold=None if threshold is None else float(threshold),
            iou=float(iou),
            labels=_names(labels),
            classes=[str(name) for name in wanted],
            batch=int(batch),
            anchors=[float(anchor) for anchor in anchors],
            y_first=None if y_first is None else bool(y_first),
            on_device=None if on_device is None else bool(on_device),
            config=None if config is None else os.fspath(config),
            resize=_spelt(resize, "x"),
            crop=_spelt(crop, "x"),
            filter=filter,
            channels=channels,
            mean=_spelt(mean, ","),
            scale=_spelt(scale, ","),
        )
        self.head = self._native.head()
        #: What it uses, defaults included, under the names of the keywords.
        self.preprocessing = {key.partition(".")[2]: value for key, value in self._native.preprocessing().items()}
        self.labels = self._native.labels()

    @overload
    def __call__(self, image: list[Any] | tuple[Any, ...]) -> list[list[Detection]]: ...
    @overload
    def __call__(self, image: Any) -> list[Any]: ...
    def __call__(self, image: Any) -> list[Any]:
        """Takes a PIL image, an Nv12, or grey or RGB pixels as uint8 [height, width, channels]. The best come first.

        For a list of images, or an array with an image in each row, it gives a list for each.
        """
        if not is_batch(image):
            return self._detect([image])[0]
        # A few at a time, so that a long list of PIL images is never all in memory twice.
        step = 64
        return [found for first in range(0, len(image), step) for found in self._detect(image[first : first + step])]

    def _detect(self, images: Iterable[Any]) -> list[list[Detection]]:
        return self._native.detect([pixels_of(image) for image in images], Detection)

    def draw(self, image: Any, detections: Iterable[Detection] | None = None) -> NDArray[np.uint8]:
        """An RGB copy of the image with these detections drawn on it; by default, with its own."""
        pixels = pixels_of(image)
        found = list(self._native.detect([pixels], Detection)[0] if detections is None else detections)
        labels = _names({box.class_id: box.label for box in found})
        return self._native.draw(pixels, [to_native(box) for box in found], labels)

    def video(
        self, source: str | os.PathLike[str], *, images: bool = True, timeout: float = 15, reconnect: float = 30
    ) -> Iterator[Frame]:
        """Yields every frame of a file, a camera or a URL. It needs FFmpeg, and the last two keywords are in seconds.

        Without `images`, frames that the GPU decodes never visit the host.
        """
        reader = self._native.open_video(os.fspath(source), float(timeout), float(reconnect))
        for number in itertools.count():
            if (frame := self._native.detect_next(reader, bool(images), Detection)) is None:
                return
            yield Frame(number, *frame)
