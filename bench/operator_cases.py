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


def all_cases() -> Iterator[Case]:
    for shape in ((1, 256, 14, 14), (1, 64, 80, 80)):
        for family in (elementwise, along_axes, movement, windows):
            yield from family(shape)
    yield from sequences()
