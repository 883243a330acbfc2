"""The cases of the operator sweep: ONNX nodes in their text form, on small and large shapes from real networks."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

RANDOM = np.random.default_rng(0)
UNARY = """Abs Neg Sign Reciprocal Sqrt Exp Log Erf Floor Round Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh
    Atanh Relu LeakyRelu Elu Sigmoid Softplus Mish Gelu HardSigmoid HardSwish IsNaN""".split()
BINARY = "Add Mul Div Pow Max PRelu Less Equal".split()


@dataclass
class Case:
    """The nodes give `y`."""

    label: str
    nodes: str
    inputs: dict[str, np.ndarray]
    weights: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        first = next(iter(self.inputs.values()))
        return f"{self.label} {first.dtype}{list(first.shape)}"


def real(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32)


def unit(*shape: int) -> np.ndarray:
    return RANDOM.uniform(0.05, 0.95, shape).astype(np.float32)


def whole(high: int, *shape: int, dtype: type = np.int64) -> np.ndarray:
    return RANDOM.integers(0, high, shape).astype(dtype)


def node(operator: str, inputs: list[np.ndarray], *weights: Any, label: str = "") -> Case:
    """One node, such as `Softmax<axis=1>`, whose last inputs are constants. None leaves an input out."""
    given = {f"x{i}": array for i, array in enumerate(inputs)}
    names = [*given, *('""' if value is None else f"w{i}" for i, value in enumerate(weights))]
    constants = {f"w{i}": value for i, value in enumerate(weights) if value is not None}
    return Case(f"{operator} {label}".strip(), f"y = {operator}({', '.join(names)})", given, constants)


def elementwise(shape: tuple[int, ...]) -> Iterator[Case]:
    x, y = unit(*shape), unit(*shape)
    yield from (node(name, [x]) for name in UNARY)
    yield from (node(name, [x, y]) for name in BINARY)
    yield node("Mul", [x, unit(shape[1], 1, 1)], label="by channel")
    yield node("Where", [x > y, x, y])
    yield from (node(name, [x > y, x > 0.5]) for name in ("And", "Xor"))
    for dtype in (np.int32, np.int64):
        a, b = whole(999, *shape, dtype=dtype), whole(9, *shape, dtype=dtype) + 1
        yield from (node(name, [a, b]) for name in ("Add", "Mul", "Div", "Mod", "Equal", "Max"))
    for code, other in {2: np.uint8, 6: np.int32, 7: np.int64, 9: np.bool_, 10: np.float16, 11: np.float64}.items():
        yield node(f"Cast<to={code}>", [x * 100])
        yield node("Cast<to=1>", [(x * 2).astype(other)])


def along_axes(shape: tuple[int, ...]) -> Iterator[Case]:
    x, ids = real(*shape), whole(99, *shape)
    for axes in ([1], [3], [2, 3]):
        yield from (node(name, [x], axes, label=str(axes)) for name in ("ReduceSum", "ReduceMax", "ReduceL2"))
    for axis in (1, 3):
        yield from (node(f"{name}<axis={axis}>", [x]) for name in ("Softmax", "LogSoftmax", "ArgMax"))
        yield node("CumSum", [x], axis, label=str(axis))
        yield node("ReduceSum", [ids], [axis], label=str(axis))
    yield node("LayerNormalization", [x], real(shape[3]), real(shape[3]))
    yield node("InstanceNormalization", [x], real(shape[1]), real(shape[1]))
    yield Case("TopK", "y, i = TopK(x, k)", {"x": x.reshape(shape[1], -1)}, {"k": [10]})
    yield node("NonZero", [x > 1])


def movement(shape: tuple[int, ...]) -> Iterator[Case]:
    x, channels, side = real(*shape), shape[1], shape[3]
    yield from (node(f"Transpose<perm={order}>", [x]) for order in ([0, 2, 3, 1], [0, 2, 1, 3]))
    yield from (node(f"Concat<axis={axis}>", [x, x + 1]) for axis in (1, 3))
    yield node("Slice", [x], [0, 0], [side, side], [2, 3], [2, 2])
    yield node("Tile", [x], [1, 1, 2, 2])
    yield node("DepthToSpace<blocksize=2>", [x])
    yield from (node(f'Pad<mode="{mode}">', [x], [0, 0, 2, 2] * 2) for mode in ("constant", "reflect"))
    yield node("Gather<axis=1>", [x, whole(channels, 2 * channels)])
    yield node("Gather<axis=3>", [x, whole(side, side)])
    yield node("GatherElements<axis=3>", [x, whole(side, *shape)])
    yield node('ScatterElements<axis=3, reduction="add">', [x, whole(side, *shape), x + 1])
    yield node("ScatterND", [x[0], np.arange(0, channels, 2)[:, None], x[0, ::2] + 1])


def windows(shape: tuple[int, ...]) -> Iterator[Case]:
    x, channels, side = real(*shape), shape[1], shape[3]
    same, doubling = "pads=[1,1,1,1]", "strides=[2,2], pads=[1,1,1,1]"
    for groups in (1, channels // 4, channels):
        yield node(f"Conv<group={groups}, {same}>", [x], real(channels, channels // groups, 3, 3))
    yield node("Conv", [x], real(2 * channels, channels, 1, 1), label="1x1")
    yield node(f"Conv<{same}>", [x], real(1, channels, 3, 3), label="one filter")
    yield node("Conv<dilations=[3]>", [x.reshape(1, channels, -1)], real(channels, channels, 5))
    yield node("Conv", [x.reshape(1, channels // 4, 4, side, side)], real(channels, channels // 4, 3, 3, 3))
    for groups in (1, channels):
        yield node(f"ConvTranspose<group={groups}, {doubling}>", [x], real(channels, channels // groups, 4, 4))
    yield from (node(f"{name}<kernel_shape=[3,3], {doubling}>", [x]) for name in ("MaxPool", "AveragePool"))
    yield node("GlobalAveragePool", [x])
    yield node("LRN<size=5>", [x])
    for mode in ("nearest", "linear", "cubic"):
        yield node(f'Resize<mode="{mode}">', [x], None, np.array([1, 1, 2, 2], np.float32))
        yield node(f'GridSample<mode="{mode}">', [x, 2 * unit(1, side, side, 2) - 1])
    corners = (unit(50, 4) + [0, 0, 1, 1]).astype(np.float32) * side / 2
    yield node("RoiAlign<output_height=7, output_width=7, sampling_ratio=2>", [x, corners, np.zeros(50, np.int64)])


def sequences() -> Iterator[Case]:
    for rows in (1, 4, 16, 100, 512):
        yield node("MatMul", [real(rows, 768)], real(768, 3072))
    yield node("MatMul", [real(12, 197, 64), real(12, 64, 197)])
    yield node("Gather", [real(30000, 384), whole(30000, 8, 128)])
    yield node("DFT<onesided=1>", [real(200, 512, 1)])
    for name, gates in {"LSTM": 4, "GRU": 3, "RNN": 1}.items():
        for rows, units in ((1, 128), (16, 256)):
            weights = (real(1, gates * units, units) / units for _ in range(2))
            yield node(f"{name}<hidden_size={units}>", [real(50, rows, units)], *weights)


def masks_and_indices(shape: tuple[int, ...]) -> Iterator[Case]:
    x, ids, small = real(*shape), whole(999, *shape), whole(256, *shape, dtype=np.uint8)
    yield node("Not", [x > 0])
    yield node("Or", [x > 0, x < -1])
    yield node("Where", [x > 0, ids, ids + 1])
    yield node("BitwiseAnd", [ids, ids + 1])
    yield node('BitShift<direction="RIGHT">', [small], np.uint8(4))
    yield node("Clip", [ids], 10, 500)
    yield from (node(name, [ids], 7, label="by a number") for name in ("Div", "Mod"))
    yield node("Mod<fmod=1>", [x], np.float32(0.3))
    yield from (node("Pow", [np.abs(x)], np.float32(power), label=str(power)) for power in (0.5, 2, 1.7))
    yield from (node(f"Cast<to={code}>", [x > 0]) for code in (6, 7))
    yield from (node(f"Cast<to={code}>", [ids]) for code in (6, 9))
    yield node("Transpose<perm=[0, 2, 3, 1]>", [small])
    yield node("Trilu", [x])
    yield node("Expand", [x[:, :, :1]], list(shape))
    yield node("OneHot", [ids[0, 0] % 20], 20, np.array([0, 1], np.float32))
    yield node("Compress<axis=1>", [x, real(shape[1]) > 0])
    yield node("GatherND", [x[0], whole(14, 500, 2)])
    yield node("QuantizeLinear", [x], np.float32(0.03125), np.uint8(128))
    yield node("DequantizeLinear", [small], np.float32(0.03), np.uint8(128))
    yield from (node(name, [x], [1]) for name in ("ReduceMean", "ReduceProd", "ReduceLogSumExp"))
    yield node("ReduceMax", [x > 2], [3])
    yield node("ArgMax<axis=3>", [ids])


def rarer_layers(shape: tuple[int, ...]) -> Iterator[Case]:
    x, channels, side = real(*shape), shape[1], shape[3]
    volume, same = x.reshape(1, channels // 4, 4, side, side), "pads=[1,1,1,1]"
    yield node("BatchNormalization", [x], *(unit(channels) for _ in range(4)))
    yield node("GroupNormalization<num_groups=8>", [x], real(channels), real(channels))
    yield node("LpNormalization<axis=1>", [x])
    yield node("SpaceToDepth<blocksize=2>", [x])
    yield node("GlobalMaxPool", [x])
    yield node("LpPool<kernel_shape=[2,2]>", [x])
    yield Case("MaxPool with indices", "z, y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)", {"x": x})
    yield node("MaxPool<kernel_shape=[2,2,2], strides=[2,2,2]>", [volume])
    yield node('Resize<mode="linear">', [x], None, np.array([1, 1, 0.5, 0.5], np.float32), label="by half")
    yield node(f"Conv<group={channels // 16}, {same}>", [x], real(channels, 16, 3, 3))
    yield node(f"Conv<group={channels}, {same}>", [x], real(2 * channels, 1, 3, 3), label="two filters each")
    yield node(f"Conv<group={channels}, pads=[3,3,3,3]>", [x], real(channels, 1, 7, 7))
    yield node(f"Conv<group={channels}, pads=[6,6,6,6]>", [x], real(channels, 1, 13, 13))
    yield node(f"Conv<group={channels // 4}, pads=[1,1,1,1,1,1]>", [volume], real(channels // 4, 1, 3, 3, 3))
    yield node("ConvTranspose<strides=[2,2,2]>", [volume], real(channels // 4, 8, 2, 2, 2))
    yield node("ConvTranspose<strides=[8]>", [x[:, :, 0]], real(channels, channels // 2, 16))
    shifts = real(1, 18, side, side)
    weights = {"w": real(channels, channels, 3, 3)}
    yield Case("DeformConv", f"y = DeformConv<{same}>(x, w, shifts)", {"x": x, "shifts": shifts}, weights)
    yield node("Col2Im", [x.reshape(1, channels, -1)], [side + 1, side + 1], [2, 2])


def signals_and_boxes() -> Iterator[Case]:
    yield node("DFT", [real(100, 400, 2)])
    yield node("STFT", [real(1, 16000, 1)], 160, np.hanning(400).astype(np.float32), 400)
    yield node('Einsum<equation="bid,bjd->bij">', [real(8, 100, 64), real(8, 300, 64)])
    yield node("MatMul", [real(4096, 4, 4), real(4096, 4, 1)])
    yield node("MatMul", [real(2000, 384), real(384, 1)])
    yield node("Gemm<transB=1>", [real(1, 384), real(2000, 384)])
    yield node("Softmax", [real(8, 32000)])
    yield node("LayerNormalization", [real(197, 768)], real(768), real(768))
    yield Case("TopK", "y, i = TopK(x, k)", {"x": real(1, 8400)}, {"k": [300]})
    yield node("Unique", [whole(500, 20000)])
    boxes = (unit(1, 2000, 4) * [600, 600, 80, 80]).astype(np.float32)
    yield node("NonMaxSuppression<center_point_box=1>", [boxes, unit(1, 1, 2000)], [300], np.array([0.5], np.float32))


def all_cases() -> Iterator[Case]:
    for shape in ((1, 256, 14, 14), (1, 64, 80, 80)):
        for family in (elementwise, along_axes, movement, windows, masks_and_indices, rarer_layers):
            yield from family(shape)
    yield from sequences()
    yield from signals_and_boxes()
