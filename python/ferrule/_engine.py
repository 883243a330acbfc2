"""Building, loading and running engines."""

import contextlib
import functools
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from . import _native
from ._diagnosis import Comparison, Step, StepError, StepTime
from ._errors import make_error
from ._progress import Progress, progress_bar
from ._quantisation import Quantisation, samples_of
from ._torch_export import exported, is_pytorch

Path = str | os.PathLike[str]
Bytes = bytes | bytearray | memoryview
#: By input name. A bare shape is that of the only input.
Shapes = Mapping[str, Sequence[int]] | Sequence[int]


class TensorInfo(NamedTuple):
    name: str
    #: NumPy's name for the element type.
    dtype: str
    #: An extent that may vary is -1. None if even the number of axes is unknown.
    shape: tuple[int, ...] | None


class EngineInfo(NamedTuple):
    source: str
    device: str
    device_name: str
    precision: str
    layers: int
    has_random_weights: bool
    shapes: dict[str, tuple[int, ...]]
    tuned_for: tuple[str, ...]
    kept_fp32: tuple[str, ...]
    metadata: dict[str, str]
    #: None unless the build quantised it.
    quantisation: Quantisation | None = None


def _by_name(given: Any) -> dict[str, Any]:
    return dict(given) if isinstance(given, Mapping) else {"": given}


def _path_or_bytes(source: Any) -> str | bytes:
    if isinstance(source, Bytes):
        return bytes(source)
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source)
    if hasattr(source, "SerializeToString"):
        return bytes(source.SerializeToString())
    message = f"a {type(source).__name__} is neither a path nor the bytes of a file"
    raise make_error("invalid_argument", message, hint="export the model to ONNX, and pass the file's path")


class Engine:
    """A built network on one device; `build` and `load` make one. It never changes, and any thread may call it."""

    def __init__(self, native: _native.Engine, options: Mapping[str, Any]) -> None:
        self._native = native
        self._options = dict(options)
        self.inputs = tuple(TensorInfo(*port) for port in native.inputs())
        self.outputs = tuple(TensorInfo(*port) for port in native.outputs())
        info = native.info()
        #: What `refit` can replace. Empty unless it was built as refittable.
        self.refittable_weights = tuple(TensorInfo(*each) for each in info.pop("refittable_weights"))
        report = info.pop("quantisation")
        self.info = EngineInfo(**info, quantisation=report and Quantisation(*report))
        if self.info.has_random_weights:
            made_up = "weights or ranges" if report else "weights"
            logging.getLogger("ferrule").warning("the %s are random, so the results are too", made_up)

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        """Runs on inputs in the model's order, or by name. Gives the only output, or a tuple of them all."""
        return self._native.call(arrays, named)

    def run(
        self, inputs: Mapping[str, Any], outputs: Mapping[str, Any] | None = None, *, stream: int | None = None
    ) -> dict[str, Any]:
        """Gives the outputs by name, as arrays of the inputs' library on the inputs' device.

        With `outputs` it writes into those arrays instead. GPU arrays are ordered on their library's current stream,
        or on `stream`, a cudaStream_t, and the call may return before the work is done.
        """
        given = inputs if type(inputs) is dict else _by_name(inputs)
        return self._native.run(given, None if outputs is None else _by_name(outputs), stream)

    def synchronise(self) -> None:
        """Waits for the runs that returned early, and raises what went wrong in them."""
        self._native.synchronise()

    def profile(self, inputs: Mapping[str, Any] | Any) -> tuple[StepTime, ...]:
        """Runs on these inputs, which go by name, and gives the time of each step by the device's own clock."""
        return tuple(StepTime(Step(*step), time) for step, time in _native.profile(self._native, _by_name(inputs)))

    def outputs_for(self, shapes: Shapes) -> tuple[TensorInfo, ...]:
        """The outputs for inputs of these shapes. An input that is left out has the shape it was built for."""
        return tuple(TensorInfo(*port) for port in self._native.outputs_for(_by_name(shapes)))

    def refit(self, weights: Mapping[str, Any]) -> "Engine":
        """A new engine with these weights in place of the model's of the same names. Nothing is tuned again."""
        return Engine(self._native.refit(dict(weights)), self._options)

    def save(self, path: Path) -> None:
        self._native.save(os.fsdecode(path))

    def to_bytes(self) -> bytes:
        return self._native.to_bytes()

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(load, **self._options), (self.to_bytes(),)

    def __repr__(self) -> str:
        def describe(ports: Iterable[TensorInfo]) -> str:
            return ", ".join(
                f"{name}: {dtype}{'[...]' if shape is None else list(shape)}" for name, dtype, shape in ports
            )

        return f"<ferrule.Engine on {self.info.device}: ({describe(self.inputs)}) -> ({describe(self.outputs)})>"


def load(
    source: Path | Bytes, *, device: str = "auto", threads: int = 0, memory_limit: int = 0, seed: int | None = None
) -> Engine:
    """Loads an engine from its file or its bytes."""
    options = {"device": device, "threads": threads, "memory_limit": memory_limit, "seed": seed}
    return Engine(_native.load(_path_or_bytes(source), **options), options)


def _source(
    model: Any, weights: Path, random_weights: bool, outputs: Iterable[str] | None, shapes: dict[str, Any]
) -> Any:
    """A native network, or a native engine."""
    source: Any = model._native if isinstance(model, Engine) else _path_or_bytes(model)
    if isinstance(source, str) and _native.is_engine_file(source):
        source = _native.load(source, device="cpu", threads=0, memory_limit=0)
    if not isinstance(source, _native.Engine):
        source = _native.import_model(source, os.fsdecode(weights), random_weights, shapes)
        if outputs is not None:
            source.select_outputs(outputs)
    elif outputs is not None or weights:
        message = "an engine has its weights and outputs already"
        raise make_error("invalid_argument", message, hint="start from the model, and not from an engine")
    return source


def build(
    model: Path | Bytes | Engine | Any,
    *,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    weights: Path = "",
    random_weights: bool = False,
    outputs: Iterable[str] | None = None,
    shapes: Shapes | None = None,
    more_shapes: Iterable[Shapes] = (),
    device: str = "auto",
    precision: Literal["fp32", "tf32", "fp16", "bf16", "int8", "fp8"] | None = None,
    threads: int = 0,
    effort: int = 1,
    memory_limit: int = 0,
    keep_fp32: Iterable[str] = (),
    check_inputs: Iterable[Any] = (),
    calibrate: Any = None,
    max_error: float | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    keep_float: Iterable[str] = (),
    refittable: bool = False,
    progress: Progress | None = None,
    metadata: Mapping[str, str] | None = None,
    seed: int | None = None,
) -> Engine:
    """Builds a model in any format, given as a path, bytes or an onnx.ModelProto. An engine is tuned again.

    A PyTorch module is exported on `example_inputs`, with the open axes that `dynamic_shapes` names.

    int8 and fp8 need `calibrate`: an array of many rows, arrays by input name, or an iterable of either.
    """
    options = {"device": device, "threads": threads, "memory_limit": memory_limit, "seed": seed}
    named_shapes = {} if shapes is None else _by_name(shapes)
    with contextlib.ExitStack() as files:
        if is_pytorch(model):
            model, example_shapes = files.enter_context(exported(model, example_inputs, dynamic_shapes))
            named_shapes = named_shapes if "" in named_shapes else example_shapes | named_shapes
        elif example_inputs is not None or dynamic_shapes is not None:
            message = "example_inputs and dynamic_shapes are for a PyTorch module"
            raise make_error("invalid_argument", message, hint="give the sizes to tune for as shapes=")
        if progress is None:
            progress = files.enter_context(progress_bar())
        native = _native.build(
            _source(model, weights, random_weights, outputs, named_shapes),
            precision=precision,
            shapes=named_shapes,
            more_shapes=[_by_name(more) for more in more_shapes],
            effort=effort,
            keep_fp32=keep_fp32,
            check_inputs=[_by_name(sample) for sample in check_inputs],
            calibrate=samples_of(calibrate),
            max_error=None if max_error is None else float(max_error),
            ranges={name: (float(low), float(high)) for name, (low, high) in (ranges or {}).items()},
            keep_float=keep_float,
            refittable=bool(refittable),
            random_ranges=bool(random_weights),
            progress=progress,
            metadata=dict(metadata or {}),
            **options,
        )
    return Engine(native, options)


def compare(
    engine: Engine,
    inputs: Mapping[str, Any] | Any,
    *,
    model: Path | Bytes | Any = None,
    weights: Path = "",
    expected: Mapping[str, Any] | Any = None,
    tolerance: float | None = None,
) -> Comparison:
    """Runs the engine a step at a time beside the reference, and finds the first step whose numbers are wrong.

    The reference is `model`, or else the engine's own network. `expected` has values to use for some outputs instead.
    """
    names = [port.name for port in engine.outputs]
    network = None if model is None else _source(model, weights, False, names, {})
    if expected is not None and not isinstance(expected, Mapping):
        expected = {names[0] if len(names) == 1 else "": expected}
    on_host = {name: y.cpu() if hasattr(y, "cpu") else y for name, y in (expected or {}).items()}
    matches, tolerance, outputs, found, first, advice, harm = _native.compare(
        engine._native, _by_name(inputs), network, on_host, tolerance
    )
    steps = tuple(StepError(Step(*step), own, accumulated) for step, own, accumulated in found)
    return Comparison(matches, tolerance, outputs, steps, None if first is None else steps[first], advice, harm)


def load_plugin(path: Path) -> tuple[str, ...]:
    """Registers the custom operators of a shared library, and gives their names."""
    return _native.load_plugin(os.fsdecode(path))
