"""Describing a network. The arguments have TensorRT's names, since scripts pass them by keyword."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ._layers import ILayer, IPluginV2, ITensor
from ._types import DataType, Dims, Era, Reporter, Scoped, dtype_name, native

Shape = Sequence[int]


class INetworkDefinition(Scoped):
    def __init__(self, reporter: Reporter, flags: int) -> None:
        implicit, implicit_unless_onnx, explicit = range(3)
        batch = explicit if flags or Era.major() >= 10 else implicit if Era.major() <= 6 else implicit_unless_onnx
        self._reporter = reporter
        self._native = native.network(batch, Era.major() < 10, reporter.messages)
        self._tensors: dict[int, ITensor] = {}
        self._layers: dict[int, ILayer] = {}
        self.name = "Unnamed Network"

    def _tensor(self, index: int) -> ITensor:
        return self._tensors.setdefault(index, ITensor(self._native, index))

    def _index_of(self, tensor: ITensor | None) -> int:
        """For None the library names the failure that gave it."""
        if not isinstance(tensor, ITensor | None):
            raise TypeError(f"expected a tensor, such as layer.get_output(0), not {type(tensor).__name__}")
        return tensor._index if tensor is not None and tensor._native is self._native else -1

    def _add(self, kind: str, inputs: Iterable[ITensor], **properties: Any) -> ILayer:
        layer = self.get_layer(self._native.add_layer(kind, list(map(self._index_of, inputs))))
        for name, value in properties.items():
            setattr(layer, name, value)
        return layer

    @property
    def num_inputs(self) -> int:
        return len(self._native.inputs())

    @property
    def num_outputs(self) -> int:
        return len(self._native.outputs())

    @property
    def num_layers(self) -> int:
        return self._native.layer_count()

    @property
    def has_implicit_batch_dimension(self) -> bool:
        return self._native.is_implicit()

    def __len__(self) -> int:
        return self.num_layers

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[ILayer]:
        return map(self.get_layer, range(self.num_layers))

    def __getitem__(self, index: int) -> ILayer:
        return self.get_layer(index + self.num_layers if index < 0 else index)

    def get_input(self, index: int) -> ITensor:
        return self._tensor(self._native.input(index))

    def get_output(self, index: int) -> ITensor:
        return self._tensor(self._native.output(index))

    def get_layer(self, index: int) -> ILayer:
        return self._layers.setdefault(index, ILayer(self, index))

    def mark_output(self, tensor: ITensor | None) -> None:
        self._native.mark_output(self._index_of(tensor))

    def unmark_output(self, tensor: ITensor) -> None:
        self._native.unmark_output(self._index_of(tensor))

    def add_input(self, name: str, dtype: DataType, shape: Shape) -> ITensor:
        return self._tensor(self._native.add_input(name, dtype_name(dtype), Dims(shape)))

    def add_convolution(
        self, input: ITensor, num_output_maps: int, kernel_shape: Shape, kernel: Any, bias: Any = None
    ) -> ILayer:
        return self._add(
            "convolution", [input], num_output_maps=num_output_maps, kernel_size=kernel_shape, kernel=kernel, bias=bias
        )

    def add_deconvolution(
        self, input: ITensor, num_output_maps: int, kernel_shape: Shape, kernel: Any, bias: Any = None
    ) -> ILayer:
        return self._add(
            "deconvolution",
            [input],
            num_output_maps=num_output_maps,
            kernel_size=kernel_shape,
            kernel=kernel,
            bias=bias,
        )

    def add_pooling(self, input: ITensor, type: int, window_size: Shape) -> ILayer:
        return self._add("pooling", [input], type=type, window_size=window_size)

    def add_padding(self, input: ITensor, pre_padding: Shape, post_padding: Shape) -> ILayer:
        return self._add("padding", [input], pre_padding=pre_padding, post_padding=post_padding)

    add_convolution_nd = add_convolution
    add_deconvolution_nd = add_deconvolution
    add_pooling_nd = add_pooling
    add_padding_nd = add_padding

    def add_fully_connected(self, input: ITensor, num_outputs: int, kernel: Any, bias: Any = None) -> ILayer:
        return self._add("fully_connected", [input], num_output_channels=num_outputs, kernel=kernel, bias=bias)

    def add_matrix_multiply(self, input0: ITensor, op0: int, input1: ITensor, op1: int) -> ILayer:
        return self._add("matrix_multiply", [input0, input1], op0=op0, op1=op1)

    def add_scale(self, input: ITensor, mode: int, shift: Any = None, scale: Any = None, power: Any = None) -> ILayer:
        return self._add("scale", [input], mode=mode, shift=shift, scale=scale, power=power)

    def add_scale_nd(
        self, input: ITensor, mode: int, shift: Any = None, scale: Any = None, power: Any = None, channel_axis: int = 0
    ) -> ILayer:
        return self._add("scale", [input], mode=mode, shift=shift, scale=scale, power=power, channel_axis=channel_axis)

    def add_activation(self, input: ITensor, type: int) -> ILayer:
        return self._add("activation", [input], type=type)

    def add_elementwise(self, input1: ITensor, input2: ITensor, op: int) -> ILayer:
        return self._add("elementwise", [input1, input2], op=op)

    def add_unary(self, input: ITensor, op: int) -> ILayer:
        return self._add("unary", [input], op=op)

    def add_concatenation(self, inputs: Iterable[ITensor]) -> ILayer:
        return self._add("concatenation", inputs)

    def add_constant(self, shape: Shape, weights: Any) -> ILayer:
        return self._add("constant", [], shape=shape, weights=weights)

    def add_lrn(self, input: ITensor, window: int, alpha: float, beta: float, k: float) -> ILayer:
        return self._add("lrn", [input], window_size=window, alpha=alpha, beta=beta, k=k)

    def add_reduce(self, input: ITensor, op: int, axes: int, keep_dims: bool) -> ILayer:
        return self._add("reduce", [input], op=op, axes=axes, keep_dims=keep_dims)

    def add_topk(self, input: ITensor, op: int, k: int, axes: int) -> ILayer:
        return self._add("topk", [input], op=op, k=k, axes=axes)

    def add_slice(self, input: ITensor, start: Shape, shape: Shape, stride: Shape) -> ILayer:
        return self._add("slice", [input], start=start, shape=shape, stride=stride)

    def add_gather(self, input: ITensor, indices: ITensor, axis: int) -> ILayer:
        return self._add("gather", [input, indices], axis=axis)

    def add_parametric_relu(self, input: ITensor, slopes: ITensor) -> ILayer:
        return self._add("parametric_relu", [input, slopes])

    def add_softmax(self, input: ITensor) -> ILayer:
        return self._add("softmax", [input])

    def add_shuffle(self, input: ITensor) -> ILayer:
        return self._add("shuffle", [input])

    def add_resize(self, input: ITensor) -> ILayer:
        return self._add("resize", [input])

    def add_identity(self, input: ITensor) -> ILayer:
        return self._add("identity", [input])

    def add_plugin_v2(self, inputs: Iterable[ITensor], plugin: IPluginV2) -> ILayer:
        indices = list(map(self._index_of, inputs))
        return self.get_layer(self._native.add_plugin(plugin.plugin_type, indices, plugin.fields, plugin.num_outputs))
