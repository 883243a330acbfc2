"""The back end of `torch.compile(model, backend="ferrule")`. A graph that it cannot take runs in PyTorch."""

import logging
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from types import SimpleNamespace
from typing import Any

import torch
from torch._C._dynamo.guards import TensorGuards

from ._engine import Engine, build
from ._errors import InputError
from ._torch_export import drop_weights, export
from ._torch_head_start import HeadStart
from ._torch_indices import add_index_check
from ._torch_weights import Watch

_log = logging.getLogger("ferrule")


class _Unsuited(Exception):
    """Why a graph stays in PyTorch."""


def _is_weight(node: Any, example: Any) -> bool:
    return isinstance(example, torch.nn.Parameter) or "_dynamo_static_input_type" in node.meta.get("tensor_dict", {})


def _is_number(node: Any) -> bool:
    """TorchDynamo passes a float that may vary as a tensor on the host, of which the graph only takes the item."""
    value = node.meta["example_value"]
    if not isinstance(value, torch.Tensor):
        return True
    return value.dim() == 0 and value.is_cpu and all(user.target == "item" for user in node.users)


def _number(argument: Any) -> Any:
    return argument.item() if isinstance(argument, torch.Tensor) else argument


def _constant(argument: Any) -> Any:
    number = _number(argument)
    return SimpleNamespace(item=lambda: number) if isinstance(argument, torch.Tensor) else number


def _check_pure(program: Any) -> None:
    """An engine gives new tensors, and changes nothing else. Decompositions show what a graph does in place."""
    functional = program.run_decompositions({})
    if any(spec.kind.name != "USER_OUTPUT" for spec in functional.graph_signature.output_specs):
        raise _Unsuited("it changes an input or a buffer in place")
    if any(map(_draws, functional.graph.nodes)):
        raise _Unsuited("it draws from PyTorch's random numbers")


def _draws(node: Any) -> bool:
    """Dropout and attention have the tag also when they drop nothing."""
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    names = [argument.name for argument in node.target._schema.arguments]
    given = dict(zip(names, node.args)) | dict(node.kwargs)
    return (
        bool(given.get("dropout_p", 0))
        if "dropout_p" in names
        else bool(given.get("train", True) and given.get("p", 1))
    )


def _check_agreement(ours: Sequence[Any], theirs: Sequence[Any], arguments: Sequence[Any]) -> None:
    if not all(isinstance(result, torch.Tensor) for result in theirs):
        raise _Unsuited("it gives something other than tensors")
    owners = [
        {tensor.untyped_storage()._cdata for tensor in group if torch.is_tensor(tensor)}
        for group in (theirs, arguments)
    ]
    if len(owners[0]) < len(theirs) or owners[0] & owners[1]:
        raise _Unsuited("a result shares memory with an input or another result")
    if [(y.dtype, y.shape, y.device) for y in ours] != [(y.dtype, y.shape, y.device) for y in theirs]:
        raise _Unsuited("the exported graph gives other types, shapes or devices")
    for got, wanted in zip(ours, theirs):
        got, wanted = (y.float().nan_to_num(0, 1e6, -1e6) for y in (got, wanted))
        if (got - wanted).norm() > 0.05 * wanted.norm() + 1e-6:
            raise _Unsuited("the exported graph gives other values")


class _Frozen(torch.nn.Module):
    """The graph as a function of the tensors that change from call to call."""

    def __init__(self, graph: "_Graph", arguments: Sequence[Any]) -> None:
        super().__init__()
        self.run = graph.module.forward
        self.layout = graph
        self.numbers = {position: _constant(arguments[position]) for position in graph.numbers}
        for position in graph.weights:
            self.register_buffer(f"weight{position}", arguments[position].detach())

    def forward(self, *tensors: Any) -> Any:
        given = dict(zip(self.layout.inputs, tensors)) | self.numbers
        given |= {position: getattr(self, f"weight{position}") for position in self.layout.weights}
        given |= {position: given[tensor].shape[axis] for position, (tensor, axis) in self.layout.extents.items()}
        return self.run(*(given[position] for position in range(len(given))))


@dataclass
class _Built:
    engine: Engine
    #: Whether its last output is that of `add_index_check`.
    checks_indices: bool
    watch: Watch
    #: Each drops the engine when its weight goes.
    references: list[Any]
    #: What the inputs were like when it was built.
    inputs: Any


#: An engine and its results, which a GPU may still be working on.
_Run = tuple[_Built, tuple[Any, ...] | InputError]


def _run(engine: Engine, inputs: Sequence[Any]) -> tuple[Any, ...]:
    results = engine(*inputs)
    return results if type(results) is tuple else (results,)


def _start(built: _Built, inputs: Sequence[Any]) -> _Run:
    try:
        return built, _run(built.engine, inputs)
    except InputError as error:
        return built, error


def _picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    return itemgetter(*positions) if len(positions) > 1 else lambda given: [given[at] for at in positions]


class _Graph:
    """One graph of TorchDynamo's. That passes weights as arguments, and may pass those of another module next time."""

    def __init__(self, module: Any, examples: Sequence[Any], options: Mapping[str, Any]) -> None:
        self.module = module
        self._options = options
        self._engines: dict[tuple[Any, ...], _Built] = {}
        #: By the identity of the first weight, the engine of the last call that had it.
        self._likely: weakref.WeakValueDictionary[int, _Built] = weakref.WeakValueDictionary()
        self._is_unsuited = False
        self._is_on_gpu = any(getattr(example, "is_cuda", False) for example in examples)
        nodes = [node for node in module.graph.nodes if node.op == "placeholder"]
        traced = [node.meta["example_value"] for node in nodes]
        # All of these hold positions among the arguments.
        tensors = [position for position, node in enumerate(nodes) if not _is_number(node)]
        self.weights = [position for position in tensors if _is_weight(nodes[position], examples[position])]
        self.inputs = [position for position in tensors if position not in self.weights]
        open_axes = [
            (position, axis, str(extent))
            for position in self.inputs
            for axis, extent in enumerate(traced[position].shape)
            if isinstance(extent, torch.SymInt) and not str(extent).isdigit()
        ]
        self._open = tuple(
            {axis: torch.export.Dim.DYNAMIC for owner, axis, _ in open_axes if owner == position}
            for position in self.inputs
        )
        axes = {symbol: (position, axis) for position, axis, symbol in open_axes}
        others = [position for position in range(len(nodes)) if position not in tensors]
        self.extents = {position: axes[str(traced[position])] for position in others if str(traced[position]) in axes}
        self.numbers = [position for position in others if position not in self.extents]
        self._weights_in, self._inputs_in = _picker(self.weights), _picker(self.inputs)
        leading = self.weights[:1] + self.inputs
        self._leading_in = _picker(leading)
        gains = self._is_on_gpu and self.weights and not self.numbers
        self._head_start = HeadStart([nodes[at] for at in leading], self._start_unchecked) if gains else None

    def __call__(self, *arguments: Any) -> Any:
        run = self._head_start.take(self._leading_in(arguments)) if self._head_start else None
        if run is None:
            if self._is_unsuited:
                return self.module(*arguments)
            if self._is_captured():
                _log.warning("a CUDA graph records this call in PyTorch, to follow its weights; or use ferrule.build")
                return self.module(*arguments)
            # The engine changes nothing, so the likely one starts now, and a GPU works while weights are checked.
            likely = None if self.numbers else self._likely.get(self._first_weight(arguments))
            run = _start(likely, self._inputs_in(arguments)) if likely else None
        weights = self._weights_in(arguments)
        if run is None or not run[0].watch.is_untouched(weights):
            key = (*map(id, weights), *(_number(arguments[position]) for position in self.numbers))
            known = self._engines.get(key)
            if known is None or not known.watch.holds(weights):
                return self._compile(key, weights, arguments)
            if run is None or run[0] is not known:
                self._likely[self._first_weight(arguments)] = known
                run = _start(known, self._inputs_in(arguments))
        built, results = run
        if isinstance(results, InputError):
            _log.info("a call runs in PyTorch: %s", results.message)
            return self.module(*arguments)
        if not built.checks_indices:
            return results
        torch._assert_async(results[-1], "an index is out of range, in a graph that Ferrule has compiled")
        return results[:-1]

    def _first_weight(self, arguments: Sequence[Any]) -> int:
        return id(arguments[self.weights[0]]) if self.weights else 0

    def _is_captured(self) -> bool:
        return self._is_on_gpu and torch.cuda.is_current_stream_capturing()

    def _start_unchecked(self, first_weight: Any, *inputs: Any) -> _Run | None:
        likely = self._likely.get(id(first_weight))
        return _start(likely, inputs) if likely and likely.inputs.check(*inputs) and not self._is_captured() else None

    def _guards_of(self, inputs: Sequence[Any]) -> Any:
        sizes = [
            [None if axis in axes else extent for axis, extent in enumerate(tensor.shape)]
            for tensor, axes in zip(inputs, self._open)
        ]
        return TensorGuards(
            *inputs, dynamic_dims_sizes=sizes, dynamic_dims_strides=[[None] * len(one) for one in sizes]
        )

    def _compile(self, key: tuple[Any, ...], weights: Sequence[Any], arguments: Sequence[Any]) -> Any:
        """Gives PyTorch's own results, which the new engine has to match."""
        results = self.module(*arguments)
        try:
            if sum(other[: len(weights)] == key[: len(weights)] for other in self._engines) >= 8:
                raise _Unsuited("a number that it takes keeps changing")
            engine, checks_indices = self._build(arguments)
            ours = _run(engine, self._inputs_in(arguments))
            if checks_indices and not ours[-1]:
                raise _Unsuited("the exported graph has an index that is out of range")
            _check_agreement(ours[: len(ours) - checks_indices], results, arguments)
        except Exception as error:
            self._is_unsuited = True
            self._engines.clear()
            reason = getattr(error, "message", None) or str(error).strip().partition("\n")[0]
            _log.warning("a graph of %d nodes stays in PyTorch: %s", len(self.module.graph.nodes), reason)
            return results
        engines = self._engines
        references = [weakref.ref(weight, lambda _: engines.pop(key, None)) for weight in weights]
        guards = self._guards_of(self._inputs_in(arguments))
        engines[key] = _Built(engine, checks_indices, Watch(weights), references, guards)
        _log.info("a graph of %d nodes runs in Ferrule on %s", len(self.module.graph.nodes), engine.info.device)
        return results

    def _build(self, arguments: Sequence[Any]) -> tuple[Engine, bool]:
        """Also says whether the engine checks indices."""
        tensors = tuple(arguments[position].detach() for position in self.inputs)
        if not tensors:
            raise _Unsuited("it has no input but weights")
        with torch.inference_mode(False), torch.no_grad():
            # Equal tensors would be taken for one input.
            examples = tuple(tensor.clone() for tensor in tensors)
            frozen = _Frozen(self, arguments)
            program = torch.export.export(frozen, examples, dynamic_shapes=(self._open,), strict=False)
            _check_pure(program)
            gpu = next((tensor.device for tensor in tensors if tensor.is_cuda), None)
            is_half = any(getattr(argument, "dtype", None) == torch.float16 for argument in arguments)
            precision = "fp16" if is_half else "fp32" if torch.get_float32_matmul_precision() == "highest" else "tf32"
            defaults = {"device": str(gpu or "cpu"), "precision": precision, "threads": torch.get_num_threads()}
            model = export(program, None, None)
            checks_indices = add_index_check(model.model.graph)
            engine = build(model, **defaults | dict(self._options))
            drop_weights(model)
            # The exporter's caches keep these views of the weights, which would pass for the user's.
            for view in frozen.buffers():
                view.data = view.new_empty(0)
            return engine, checks_indices


def backend(
    module: Any, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """`options` are keywords of `ferrule.build`. The mode "max-autotune" is an effort of 3."""
    if torch.is_grad_enabled() and any(getattr(example, "requires_grad", False) for example in example_inputs):
        _log.warning("a graph stays in PyTorch, as it needs gradients; call the model under torch.no_grad()")
        return module.forward
    effort = {"effort": 3} if mode and mode.startswith("max-autotune") else {}
    return _Graph(module, example_inputs, effort | dict(options or {}))
