"""Sessions. The arguments have ONNX Runtime's names, since scripts pass them by keyword."""

import logging
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _native
from .._engine import build
from .._errors import DeviceError, Error, make_error
from ._options import CPU, Providers, RunOptions, SessionOptions, choose_provider, cuda_driver, refuse
from ._values import ELEMENT_TYPES, TYPE_NAMES, OrtValue, gpu_of


@dataclass
class NodeArg:
    name: str
    type: str
    #: An open extent is its name in the model, or None.
    shape: list[int | str | None]


@dataclass
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    #: This is ONNX Runtime's value for a model that states none.
    version: int = (1 << 63) - 1


class IOBinding:
    def __init__(self, session: "InferenceSession") -> None:
        self._inputs: dict[str, OrtValue] = {}
        #: A buffer to write into, or else the GPU on which to make one.
        self._outputs: dict[str, OrtValue | int | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: np.ndarray) -> None:
        self._inputs[name] = OrtValue.ortvalue_from_numpy(arr_on_cpu)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self._inputs[name] = OrtValue(buffer_ptr, shape, element_type, gpu_of(device_type, device_id), None)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        gpu = gpu_of(device_type, device_id)
        if buffer_ptr is not None and (element_type is None or shape is None):
            raise make_error("invalid_argument", "a buffer has no type or shape", hint="pass element_type and shape")
        self._outputs[name] = gpu if buffer_ptr is None else OrtValue(buffer_ptr, shape or (), element_type, gpu, None)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[np.ndarray]:
        return [value.numpy().copy() for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Waits for every stream of the thread's CUDA context."""
        if any(value.device_name() == "cuda" for value in self._inputs.values()) and (driver := cuda_driver()):
            driver.cuCtxSynchronize()

    def synchronize_outputs(self) -> None:
        """A run has finished when it returns."""


class InferenceSession:
    """`engine` is the ferrule.Engine behind it."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **_others: Any,
    ) -> None:
        self._options = sess_options or SessionOptions()
        if self._options.enable_profiling:
            refuse("enable_profiling", "call session.engine.profile(inputs)")
        if self._options.optimized_model_filepath:
            refuse("optimized_model_filepath", "call session.engine.save(path), and ferrule.load(path) next time")
        self._model = path_or_bytes
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self.set_providers(providers, provider_options)
        content = path_or_bytes if self._model_path is None else np.memmap(self._model_path, np.uint8, "r")
        if not self.engine.info.source.startswith("ONNX") or (
            self._model_path and _native.is_engine_file(self._model_path)
        ):
            raise make_error("wrong_format", "a session takes an ONNX model", hint="use ferrule.build or ferrule.load")
        inputs, outputs, self._description = _native.onnxruntime.declarations_of(content)
        self._inputs = [self._described(name, ELEMENT_TYPES[number][1], shape) for name, number, shape in inputs]
        dtypes = {port.name: port.dtype for port in self.engine.outputs}
        inferred = {name: [None if n < 0 else n for n in shape or ()] for name, _, shape in self._built_outputs(inputs)}
        self._outputs = [self._described(name, dtypes[name], shape or inferred[name]) for name, _, shape in outputs]

    def _built_outputs(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """An engine takes any batch, where a session tells the model's own."""
        is_fixed = all(isinstance(extent, int) for _, _, shape in inputs for extent in shape)
        return self.engine.outputs_for({}) if is_fixed else self.engine.outputs

    def _described(self, name: str, dtype: str, shape: Sequence[Any]) -> NodeArg:
        return NodeArg(name, TYPE_NAMES[dtype], [self._options._extents.get(extent, extent) for extent in shape])

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """As in ONNX Runtime, the CPU serves if the GPU cannot."""
        provider, keywords = choose_provider(providers, provider_options)
        common: dict[str, Any] = {
            "threads": max(self._options.intra_op_num_threads, 0),
            "effort": int(self._options.graph_optimization_level > 0),
        }
        try:
            self.engine = build(self._model, **common | keywords)
        except DeviceError as error:
            logging.getLogger("ferrule").warning("%s falls back to the CPU: %s", provider, error.message)
            self.engine = build(self._model, device="cpu", **common)
        device = self.engine.info.device
        self._gpu = None if device == "cpu" else int(device.partition(":")[2])
        self._providers: dict[str, dict[str, str]] = {CPU: {}}
        if self._gpu is not None:
            self._providers = {provider: {"device_id": str(self._gpu)}, CPU: {}}

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """There are none: weights are packed when the session is made."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(dict(self.engine.info.metadata), **self._description)

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._providers

    def get_session_options(self) -> SessionOptions:
        return self._options

    def disable_fallback(self) -> None:
        """A run never changes its provider."""

    enable_fallback = disable_fallback

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def _check_run(self, output_names: Sequence[str] | None, run_options: RunOptions | None) -> Sequence[str]:
        if run_options is not None and run_options.terminate:
            raise make_error("cancelled", "the run's options say to terminate", hint="set terminate to False")
        known = [output.name for output in self._outputs]
        for name in set(output_names or ()).difference(known):
            raise make_error("unknown_name", f'the model has no output "{name}"', hint=f"its outputs are {known}")
        return output_names or known

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        names = self._check_run(output_names, run_options)
        results = self.engine.run(
            {name: x._array() if isinstance(x, OrtValue) else x for name, x in input_feed.items()}
        )
        return [np.asarray(results[name]) for name in names]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread gives `callback` the results, `user_data`, and the text of an error if there is one."""

        def work() -> None:
            try:
                results, failure = self.run(output_names, input_feed, run_options), ""
            except Error as error:
                results, failure = [], str(error)
            callback(results, user_data, failure)

        threading.Thread(target=work).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue.ortvalue_from_numpy, self.run(output_names, input_dict_ort_values, run_options)))

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        targets = iobinding._outputs
        if not targets:
            raise make_error("invalid_argument", "no output is bound", hint="call bind_output for each that you need")
        self._check_run(list(targets), run_options)
        inputs = {name: (x if self._gpu is not None else x._on(None))._array() for name, x in iobinding._inputs.items()}
        buffers = {name: target for name, target in targets.items() if isinstance(target, OrtValue)}
        is_reachable = self._gpu is not None or all(buffer.device_name() == "cpu" for buffer in buffers.values())
        if len(buffers) == len(self.engine.outputs) and is_reachable:
            self.engine.run(inputs, {name: buffer._array() for name, buffer in buffers.items()})
            iobinding._results = list(buffers.values())
            return
        results = self.engine.run(inputs, stream=0)
        self.engine.synchronise()
        iobinding._results = []
        for name, target in targets.items():
            value = OrtValue._of_result(results[name], self._gpu)
            if isinstance(target, OrtValue):
                target.update_inplace(value)
            iobinding._results.append(target if isinstance(target, OrtValue) else value._on(target))
