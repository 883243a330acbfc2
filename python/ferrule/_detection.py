"""What a detector finds."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class RotatedBox(NamedTuple):
    """`angle` is in radians, from the x axis towards the y axis, so clockwise on a screen."""

    centre_x: float
    centre_y: float
    width: float
    height: float
    angle: float

    @property
    def corners(self) -> NDArray[np.float64]:
        """[4, 2]: x and y of each, in order round the box."""
        cosine, sine = math.cos(self.angle), math.sin(self.angle)
        offsets = np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]]) * (self.width / 2, self.height / 2)
        return np.asarray(offsets @ np.array([[cosine, sine], [-sine, cosine]]) + (self.centre_x, self.centre_y))


class _Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float
    score: float
    class_id: int
    label: str


class Detection(_Box):
    """An object in the original image's pixels. `label` is the class's name, or `class N` if it has none.

    As a tuple it is the upright box, the score, the class and the label. `mask`, `keypoints` and `rotated` are None
    unless the model gives them.
    """

    #: [points, 3]: x, y and the score of each.
    keypoints: NDArray[np.float32] | None = None
    rotated: RotatedBox | None = None
    #: The mask near the box alone, after its left and top.
    _patch: tuple[int, int, NDArray[np.bool_]] | None = None
    _image_size: tuple[int, ...] = (0, 0)

    @property
    def mask(self) -> NDArray[np.bool_] | None:
        """bool [height, width], of the whole image. It is made anew each time."""
        if self._patch is None:
            return None
        left, top, pixels = self._patch
        whole = np.zeros(self._image_size, np.bool_)
        whole[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
        return whole

    def _add_details(
        self,
        patch: tuple[int, int, NDArray[np.bool_]] | None,
        keypoints: NDArray[np.float32] | None,
        rotated: tuple[float, ...] | None,
        image_size: tuple[int, ...],
    ) -> None:
        self._patch, self._image_size, self.keypoints = patch, image_size, keypoints
        self.rotated = None if rotated is None else RotatedBox(*rotated)


def to_native(found: Detection) -> tuple[Any, ...]:
    keypoints = [] if found.keypoints is None else found.keypoints.tolist()
    return (*map(float, found[:5]), int(found.class_id), found._patch, keypoints, found.rotated)
