"""Calibration samples, and the report of a build in INT8 or FP8."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ._errors import make_error


class Quantisation(NamedTuple):
    quantised_layers: int
    #: The rows that chose the ranges, and the others, on which `errors` were measured.
    calibration_samples: int
    held_out_samples: int
    max_error: float
    #: The relative L2 error of each output against FP32, and for a detector the share of detections that differ.
    errors: dict[str, float]
    #: The layers that stay in floats, each with the error that it would cause alone.
    widened: dict[str, float]
    ranges: dict[str, tuple[float, float]]


def _host_copy(array: Any) -> Any:
    """A generator may fill one buffer again and again."""
    if hasattr(array, "detach"):
        return array.detach().to("cpu", copy=True)
    if isinstance(array, str | bytes | os.PathLike):
        message = "calibrate= takes arrays, and not the names of files"
        raise make_error("invalid_argument", message, hint="load them, and prepare them as the engine's inputs will be")
    return np.array(array.get() if hasattr(array, "__cuda_array_interface__") and hasattr(array, "get") else array)


def samples_of(calibrate: Any) -> list[dict[str, Any]]:
    """Each entry has arrays by input name. The empty name means the only input."""
    if calibrate is None:
        return []
    is_one = isinstance(calibrate, Mapping | str) or hasattr(calibrate, "shape") or not isinstance(calibrate, Iterable)
    samples = []
    for entry in [calibrate] if is_one else calibrate:
        if isinstance(entry, tuple | list):
            message = f"a calibration sample is a {type(entry).__name__}, which may hold labels as well as inputs"
            raise make_error("invalid_argument", message, hint="give one array, or a dict of arrays by input name")
        named = entry if isinstance(entry, Mapping) else {"": entry}
        samples.append({name: _host_copy(array) for name, array in named.items()})
    if not samples:
        raise make_error("invalid_argument", "calibrate= has no samples", hint="a generator can be used only once")
    return samples
