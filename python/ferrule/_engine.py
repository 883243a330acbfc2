"""Building, loading and running engines."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from . import _native
from ._errors import make_error
from ._frameworks import Framework, framework_of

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
        self.info = EngineInfo(**native.info())
        self._input_names = [port.name for port in self.inputs]
        self._outputs_for = functools.lru_cache(maxsize=256)(lambda shapes: native.outputs_for(dict(shapes)))

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        """Runs on inputs in the model's order, or by name. Gives the only output, or a tuple of them all."""
        inputs = dict(zip(self._input_names, arrays), **named)
        if len(inputs) != len(arrays) + len(named):
            message = "there are too many inputs, or one is given twice"
            raise make_error("invalid_argument", message, hint=f"the engine takes {self._input_names}")
        results = tuple(self.run(inputs).values())
        return results[0] if len(results) == 1 else results

    def run(
        self, inputs: Mapping[str, Any], outputs: Mapping[str, Any] | None = None, *, stream: int | None = None
    ) -> dict[str, Any]:
        """Gives the outputs by name, as arrays of the inputs' library on the inputs' device.

        With `outputs` it writes into those arrays instead. GPU arrays are ordered on their library's current stream,
        or on `stream`, a cudaStream_t, and the call may return before the work is done.
        """
        given = inputs if type(inputs) is dict else _by_name(inputs)
        if outputs is not None:
            targets = _by_name(outputs)
            framework = framework_of([*given.values(), *targets.values()])
            if framework and framework.stream is not None and stream is None:
                given, stream = {name: framework.dense(x) for name, x in given.items()}, framework.stream
            self._native.enqueue(given, targets, stream)
            return targets
        framework = framework_of(given.values())
        if framework:
            return self._run_in(framework, given, stream)
        return self._native.run(given) if stream is None else self._native.launch(given, stream)

    def _run_in(self, framework: Framework, inputs: dict[str, Any], stream: int | None) -> dict[str, Any]:
        if framework.stream is None:
            stream = None
        elif stream is None:
            inputs, stream = {name: framework.dense(x) for name, x in inputs.items()}, framework.stream
            # The library's allocator follows its current stream. It is quicker than CUDA's, and gives addresses again.
            ports = self._outputs_for(tuple((name, tuple(getattr(x, "shape", ()))) for name, x in inputs.items()))
            if all(shape is not None and -1 not in shape for _, _, shape in ports):
                outputs = {name: framework.empty(shape or (), dtype) for name, dtype, shape in ports}
                self._native.enqueue(inputs, outputs, stream)
                return outputs
        return {name: framework.from_dlpack(result) for name, result in self._native.launch(inputs, stream).items()}

    def synchronise(self) -> None:
        """Waits for the runs that returned early, and raises what went wrong in them."""
        self._native.synchronise()

    def outputs_for(self, shapes: Shapes) -> tuple[TensorInfo, ...]:
        """The outputs for inputs of these shapes. An input that is left out has the shape it was built for."""
        return tuple(TensorInfo(*port) for port in self._native.outputs_for(_by_name(shapes)))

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


def build(
    model: Path | Bytes | Engine | Any,
    *,
    weights: Path = "",
    random_weights: bool = False,
    outputs: Iterable[str] | None = None,
    shapes: Shapes | None = None,
    device: str = "auto",
    precision: Literal["fp32", "tf32", "fp16"] | None = None,
    threads: int = 0,
    effort: int = 1,
    memory_limit: int = 0,
    keep_fp32: Iterable[str] = (),
    check_inputs: Iterable[Any] = (),
    metadata: Mapping[str, str] | None = None,
    seed: int | None = None,
) -> Engine:
    """Builds a model in any format, given as a path, bytes or an onnx.ModelProto. An engine is tuned again."""
    named_shapes = {} if shapes is None else _by_name(shapes)
    source: Any = model._native if isinstance(model, Engine) else _path_or_bytes(model)
    if isinstance(source, str) and _native.is_engine_file(source):
        source = load(source, device="cpu")._native
    if not isinstance(source, _native.Engine):
        source = _native.import_model(source, os.fsdecode(weights), random_weights, named_shapes)
        if outputs is not None:
            source.select_outputs(outputs)
    elif outputs is not None or weights:
        message = "an engine has its weights and outputs already"
        raise make_error("invalid_argument", message, hint="build from the model to choose others")
    options = {"device": device, "threads": threads, "memory_limit": memory_limit, "seed": seed}
    native = _native.build(
        source,
        precision=precision,
        shapes=named_shapes,
        effort=effort,
        keep_fp32=keep_fp32,
        check_inputs=[_by_name(sample) for sample in check_inputs],
        metadata=dict(metadata or {}),
        **options,
    )
    return Engine(native, options)


def load_plugin(path: Path) -> tuple[str, ...]:
    """Registers the custom operators of a shared library, and gives their names."""
    return _native.load_plugin(os.fsdecode(path))
