"""What a PyTorch user would write for each operator of the sweep.

A function takes the node's inputs and then its attributes. Small constants come as numbers or lists.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import onnx
import torch
import torchvision
from torch import Tensor
from torch.nn import functional

Operator = Callable[..., Any]
TYPES = {
    1: torch.float32,
    2: torch.uint8,
    6: torch.int32,
    7: torch.int64,
    9: torch.bool,
    10: torch.half,
    11: torch.double,
}
MODES = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}


def convolution(kind: str, x: Tensor, weights: Tensor, group: int = 1, **window: list[int]) -> Tensor:
    rank = x.dim() - 2
    stride, padding, dilation = (
        window.get("strides", 1),
        window.get("pads", [0] * rank)[:rank],
        window.get("dilations", 1),
    )
    run = getattr(functional, f"{kind}{rank}d")
    return run(x, weights, stride=stride, padding=padding, dilation=dilation, groups=group)


def max_pool(x: Tensor, kernel_shape: list[int], strides: list[int], pads: list[int] | None = None) -> Tensor:
    return getattr(functional, f"max_pool{x.dim() - 2}d")(x, kernel_shape, strides, pads[0] if pads else 0)


def max_pool_indices(x: Tensor, kernel_shape: list[int], strides: list[int]) -> Tensor:
    """They count from the start of each plane, which is less work than ONNX's."""
    return functional.max_pool2d(x, kernel_shape, strides, return_indices=True)[1]


def depth_to_space(x: Tensor, blocksize: int) -> Tensor:
    images, _, height, width = x.shape
    blocks = x.view(images, blocksize, blocksize, -1, height, width).permute(0, 3, 4, 1, 5, 2)
    return blocks.reshape(images, -1, height * blocksize, width * blocksize)


def space_to_depth(x: Tensor, blocksize: int) -> Tensor:
    images, channels, height, width = x.shape
    blocks = x.view(images, channels, height // blocksize, blocksize, -1, blocksize).permute(0, 3, 5, 1, 2, 4)
    return blocks.reshape(images, -1, height // blocksize, width // blocksize)


def sliced(x: Tensor, starts: list[int], ends: list[int], axes: list[int], steps: list[int]) -> Tensor:
    ranges = dict(zip(axes, map(slice, starts, ends, steps)))
    return x[tuple(ranges.get(axis, slice(None)) for axis in range(x.dim()))].contiguous()


def recurrence(name: str, x: Tensor, w: Tensor, r: Tensor, hidden_size: int) -> Callable[[], Tensor]:
    layer = getattr(torch.nn, name)(x.shape[2], hidden_size, bias=False, device=x.device)
    gates = {"LSTM": [0, 2, 3, 1], "RNN": [0]}[name]
    for parameter, weights in zip(layer.parameters(), (w, r)):
        parameter.copy_(weights.view(len(gates), hidden_size, -1)[gates].flatten(0, 1))
    return lambda: layer(x)[0][:, None]


def fourier(x: Tensor, onesided: int = 0) -> Tensor:
    return torch.view_as_real(torch.fft.rfft(x[..., 0]) if onesided else torch.fft.fft(torch.view_as_complex(x)))


def spectrogram(x: Tensor, hop: int, window: Tensor, size: int) -> Tensor:
    return torch.view_as_real(torch.stft(x[..., 0], size, hop, window=window, center=False, return_complex=True).mT)


def suppression(boxes: Tensor, scores: Tensor, most: list[int], overlap: list[float], **_: int) -> Tensor:
    corners = torchvision.ops.box_convert(boxes[0], "cxcywh", "xyxy")
    return functional.pad(torchvision.ops.nms(corners, scores[0, 0], overlap[0])[: most[0], None], (2, 0))


def roi_align(x: Tensor, boxes: Tensor, images: Tensor, sampling_ratio: int, **size: int) -> Callable[[], Tensor]:
    rows = torch.cat([images[:, None], boxes], 1)
    return lambda: torchvision.ops.roi_align(
        x, rows, (size["output_height"], size["output_width"]), 1, sampling_ratio, True
    )


SAME_NAME = """Abs Neg Sign Reciprocal Sqrt Exp Log Erf Floor Round Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh
    Atanh Relu Sigmoid IsNaN Add Mul Pow Less Where Clip MatMul Tile Unique"""
OPERATORS: dict[str, Operator] = {
    **{name: getattr(torch, name.lower()) for name in SAME_NAME.split()},
    **{name: getattr(functional, name.lower()) for name in ("Elu", "Softplus", "Mish", "Gelu", "HardSwish")},
    **{name: getattr(torch, f"logical_{name.lower()}") for name in ("And", "Or", "Xor", "Not")},
    **{name: partial(recurrence, name) for name in ("LSTM", "RNN")},
    "LeakyRelu": functional.leaky_relu,
    "HardSigmoid": lambda x: (0.2 * x + 0.5).clamp_(0, 1),
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "Div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Mod": lambda a, b, fmod=0: torch.fmod(a, b) if fmod else torch.remainder(a, b),
    "Max": torch.maximum,
    "Equal": torch.eq,
    "BitwiseAnd": torch.bitwise_and,
    "BitShift": lambda x, bits, direction: x >> bits if direction == "RIGHT" else x << bits,
    "Cast": lambda x, to: x.to(TYPES[to]),
    "QuantizeLinear": lambda x, scale, zero: ((x / scale).round_() + zero).clamp_(0, 255).byte(),
    "DequantizeLinear": lambda x, scale, zero: (x.float() - zero) * scale,
    "ReduceSum": lambda x, axes: x.sum(axes, True),
    "ReduceMean": lambda x, axes: x.mean(axes, True),
    "ReduceMax": lambda x, axes: x.amax(axes, True),
    "ReduceProd": lambda x, axes: x.prod(axes[0], True),
    "ReduceL2": lambda x, axes: torch.linalg.vector_norm(x, 2, axes, True),
    "ReduceLogSumExp": lambda x, axes: x.logsumexp(axes, True),
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "LogSoftmax": lambda x, axis: x.log_softmax(axis),
    "ArgMax": lambda x, axis: x.argmax(axis, True),
    "CumSum": torch.cumsum,
    "TopK": lambda x, k: x.topk(k[0]).values,
    "NonZero": lambda x: x.nonzero().T,
    "LayerNormalization": lambda x, gain, shift: functional.layer_norm(x, gain.shape, gain, shift),
    "InstanceNormalization": lambda x, gain, shift: functional.instance_norm(x, weight=gain, bias=shift),
    "GroupNormalization": lambda x, gain, shift, num_groups: functional.group_norm(x, num_groups, gain, shift),
    "BatchNormalization": lambda x, gain, shift, mean, variance: functional.batch_norm(x, mean, variance, gain, shift),
    "LpNormalization": lambda x, axis: functional.normalize(x, dim=axis),
    "LRN": functional.local_response_norm,
    "Transpose": lambda x, perm: x.permute(perm).contiguous(),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Slice": sliced,
    "Expand": lambda x, shape: x.expand(shape).contiguous(),
    "Trilu": torch.triu,
    "DepthToSpace": depth_to_space,
    "SpaceToDepth": space_to_depth,
    "Pad": lambda x, pads, mode: functional.pad(x, [pads[3], pads[7], pads[2], pads[6]], mode),
    "OneHot": lambda x, classes, _: functional.one_hot(x, classes).float(),
    "Compress": lambda x, keep, axis: x[(slice(None),) * axis + (keep,)],
    "Gather": lambda x, indices, axis=0: x.index_select(axis, indices.flatten()).unflatten(axis, indices.shape),
    "GatherElements": lambda x, indices, axis: x.gather(axis, indices),
    "GatherND": lambda x, indices: x[indices.unbind(-1)],
    "ScatterElements": lambda x, indices, updates, axis, **_: x.scatter_add(axis, indices, updates),
    "ScatterND": lambda x, indices, updates: x.index_put(indices.unbind(-1), updates),
    "Conv": partial(convolution, "conv"),
    "ConvTranspose": partial(convolution, "conv_transpose"),
    "DeformConv": lambda x, weights, shifts, pads: torchvision.ops.deform_conv2d(x, shifts, weights, padding=pads[:2]),
    "Col2Im": functional.fold,
    "MaxPool": max_pool,
    "MaxPool with indices": max_pool_indices,
    "AveragePool": lambda x, kernel_shape, strides, pads: functional.avg_pool2d(
        x, kernel_shape, strides, pads[:2], False, False
    ),
    "LpPool": lambda x, kernel_shape: functional.lp_pool2d(x, 2, kernel_shape, 1),
    "GlobalAveragePool": lambda x: x.mean((2, 3), True),
    "GlobalMaxPool": lambda x: x.amax((2, 3), True),
    "Resize": lambda x, _, scales, mode: functional.interpolate(x, scale_factor=scales[2:], mode=MODES[mode]),
    "GridSample": lambda x, grid, mode: functional.grid_sample(x, grid, MODES[mode], align_corners=False),
    "RoiAlign": roi_align,
    "NonMaxSuppression": suppression,
    "Gemm": lambda x, weights, transB: x @ (weights.T if transB else weights),
    "Einsum": lambda *operands, equation: torch.einsum(equation, *operands),
    "DFT": fourier,
    "STFT": spectrogram,
}
# These take their tensors once, and give the function to time.
PREPARED = {"LSTM", "RNN", "RoiAlign"}


def peer_for(model: onnx.ModelProto, inputs: dict[str, Tensor]) -> Callable[[], Tensor] | None:
    """The model's one node on these inputs. Nothing if PyTorch has no such operator, as for ONNX's default GRU."""
    node, device = model.graph.node[0], next(iter(inputs.values())).device
    name = "MaxPool with indices" if node.op_type == "MaxPool" and len(node.output) == 2 else node.op_type
    if name not in OPERATORS or len(model.graph.node) > 1:
        return None
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    values = {
        key: array.tolist() if array.size <= 8 else torch.tensor(array, device=device) for key, array in arrays.items()
    }
    given = {one.name: onnx.helper.get_attribute_value(one) for one in node.attribute}
    attributes = {key: value.decode() if isinstance(value, bytes) else value for key, value in given.items()}
    run = partial(OPERATORS[name], *map((values | inputs).get, node.input), **attributes)
    return run() if name in PREPARED else run
