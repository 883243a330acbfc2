"""Images as callers hold them, turned into the pixels that a viewer shows."""

import dataclasses
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InputError
from ._frameworks import is_on_gpu

#: In the order of the library's ColourMatrix.
_MATRICES = ("bt601", "bt709", "bt2020")


@dataclasses.dataclass(frozen=True)
class Nv12:
    """A frame as cameras and video decoders give it, on the host or on the GPU.

    `planes` is uint8 [height * 3 / 2, width], with the rows of chroma after those of luma. With `full_range`, luma runs
    from 0 to 255, and not from 16 to 235.
    """

    planes: Any
    matrix: str = "bt601"
    full_range: bool = False

    def __post_init__(self) -> None:
        if self.matrix not in _MATRICES:
            hint = f"give one of {', '.join(_MATRICES)}"
            raise InputError("invalid_argument", f"there is no colour matrix {self.matrix!r}", hint=hint)


def _is_pil(image: Any) -> bool:
    # Pillow is no dependency: whoever holds one of its images has imported it.
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(image, module.Image)


def _from_pil(image: Any) -> NDArray[np.uint8]:
    from PIL import Image, ImageOps  # noqa: PLC0415

    # Pillow widens these formats' 16 bits to 32.
    is_deep = image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM"))
    if image.mode in ("I", "F") and not is_deep:
        message = f"a PIL image of mode {image.mode} has no set range of values"
        raise InputError("invalid_type", message, hint="scale it to uint8, or convert it to mode L")
    # Loading turns a TIFF image upright, and may find EXIF after a PNG image's pixels.
    image.load()
    if image.getexif().get(0x112, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if is_deep:
        return np.asarray(np.round(np.asarray(image) / 257), np.uint8)
    if image.mode == "La":
        image = image.convert("LA")
    if image.mode in ("RGBA", "RGBa", "LA", "PA") or "transparency" in image.info or _has_clear_palette(image):
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode in ("RGB", "L") else image.convert("RGB"))


def _has_clear_palette(image: Any) -> bool:
    return bool(image.mode == "P" and image.palette is not None and image.palette.mode == "RGBA")


def pixels_of(image: Any) -> Any:
    """[height, width, channels], which shares an array's memory. For an Nv12, a tuple of its planes and its colours."""
    if isinstance(image, Nv12):
        return pixels_of(image.planes), _MATRICES.index(image.matrix), bool(image.full_range)
    # PyTorch answers the first in a tenth of the time.
    if getattr(image, "is_cuda", None) is True or is_on_gpu(image):
        return image
    pixels = _from_pil(image) if _is_pil(image) else np.asarray(image)
    if pixels.dtype != np.uint8 or pixels.ndim not in (2, 3):
        found = f"{pixels.dtype}{list(pixels.shape)}" if pixels.ndim else type(image).__name__
        hint = "pass a PIL image, or uint8[height, width, 3] in RGB order, or uint8[height, width]"
        raise InputError("invalid_argument", f"a {found} is not an image", hint=hint)
    return np.atleast_3d(pixels)


def is_batch(images: Any) -> bool:
    """Whether this is a list of images, or an array with an image in each row."""
    return isinstance(images, (list, tuple)) or getattr(images, "ndim", 0) == 4
