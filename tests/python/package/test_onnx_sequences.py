"""Sequences in loops and branches, against ONNX Runtime."""

import numpy as np
import pytest
from oracle import check, normal, parse

NUMBERS = {"zero": np.int64(0), "one": np.int64(1), "last": np.int64(-1), "first": [0], "yes": True}
FEEDS = [{"x": normal(3, 4, 2), "k": np.array(2)}, {"x": normal(5, 6, 2), "k": np.array(-1)}]
ROWS = "shape = Shape(x) n = Gather(shape, zero)"


def loop(step, goes_on="Identity(c)", start="SequenceEmpty()"):
    """`step` makes the sequence `t` from `s`, for each row of `x`."""
    ports = "(int64 i, bool c, seq(float[]) s) => (bool d, seq(float[]) t)"
    return f"{ROWS} start = {start} all = Loop(n, yes, start) <body = b {ports} {{ {step} d = {goes_on} }}>"


APPEND = "row = Gather(x, i) t = SequenceInsert(s, row)"
RAGGED = "row = Gather(x, i) j = Unsqueeze(i, first) part = Slice(row, first, j, axis) t = SequenceInsert(s, part)"
PORTS = "() => (seq(float[]) {})"
MODELS = {
    **{f"stacked on axis {a}": f"{loop(APPEND)} y = ConcatFromSequence<axis={a}, new_axis=1>(all)" for a in (0, -1)},
    "ragged along the first axis": f"axis = Identity(first) {loop(RAGGED)} y = ConcatFromSequence<axis=0>(all)",
    "ragged along a later axis": f"axis = Add(first, one) {loop(RAGGED)} y = ConcatFromSequence<axis=-1>(all)",
    "one element of many shapes": f"axis = Identity(first) {loop(RAGGED)} y = SequenceAt(all, k)",
    "empty for a batch of one": f"{loop(APPEND)} a = SequenceErase(all) y = ConcatFromSequence<axis=1>(a)",
    "until a condition": loop(f"{APPEND} m = ReduceMin<keepdims=0>(row) low = Cast<to=7>(m)", "Less(last, low)")
    + " y = ConcatFromSequence<axis=1>(all)",
    "inserted in front": loop("row = Gather(x, i) t = SequenceInsert(s, row, zero)")
    + " y = ConcatFromSequence<axis=0>(all)",
    "reading the last": loop(
        "p = SequenceAt(s, last) q = Add(p, x) t = SequenceInsert(s, q)", start="SequenceConstruct(x)"
    )
    + " y = ConcatFromSequence<axis=1>(all)",
    "erased": f"{loop(APPEND)} a = SequenceErase(all, k) b = SequenceErase(a) y = ConcatFromSequence<axis=0>(b)",
    "counted": f"{loop(APPEND)} same = Identity(all) count = SequenceLength(same) y = Cast<to=1>(count)",
    "appended in a branch": loop(
        "row = Gather(x, i) odd = Cast<to=9>(i) t = If(odd) <"
        f"then_branch = u {PORTS.format('a')} {{ a = SequenceInsert(s, row) }},"
        f"else_branch = v {PORTS.format('e')} {{ e = Identity(s) }}>"
    )
    + " y = ConcatFromSequence<axis=0, new_axis=1>(all)",
    "a split read in a loop": "parts = SplitToSequence<keepdims=0>(x) "
    + loop("p = SequenceAt(parts, i) q = Neg(p) t = SequenceInsert(s, q)")
    + " y = ConcatFromSequence<axis=1>(all)",
    "a list read at a computed place": "m = Neg(x) r = Gather(x, zero) q = SequenceConstruct(x, r, m) "
    "y = SequenceAt(q, k)",
    **{
        f"split ({split}) and joined ({join})": f"q = SplitToSequence<{split}>(x) y = ConcatFromSequence<{join}>(q)"
        for split in ("axis=1", "axis=1, keepdims=0")
        for join in ("axis=1", "axis=0", "axis=2, new_axis=1")
    },
    "split unevenly and lengthened": "two = Add(one, one) q = SplitToSequence(x, two) r = SequenceInsert(q, x, one) "
    "y = ConcatFromSequence<axis=0>(r)",
    "mapped": "q = SplitToSequence<axis=1>(x) r = SequenceMap(q, x) <body = b (float[] p, float[] w) => (int64[] o) "
    "{ a = Mul(p, w) o = Cast<to=7>(a) }> z = ConcatFromSequence<axis=2>(r) y = Cast<to=1>(z)",
}


@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_onnxruntime(name):
    check(parse(f"(float[A, B, 2] x, int64 k) => (float[] y) {{ {MODELS[name]} }}", **NUMBERS), *FEEDS)


def test_a_loop_whose_trips_depend_on_the_data():
    """What PyTorch writes for repeat_interleave."""
    text = """(int64[N, 2] x, int64[N] repeats) => (int64[] y) {
        rows = SplitToSequence(x) counts = SplitToSequence(repeats) n = SequenceLength(rows)
        start = SequenceEmpty<dtype=7>()
        all = Loop(n, yes, start) <body = b (int64 i, bool c, seq(int64[]) s) => (bool d, seq(int64[]) t) {
            d = Identity(c) row = SequenceAt(rows, i) count = SequenceAt(counts, i) shape = Concat<axis=0>(count, two)
            copies = Expand(row, shape) t = SequenceInsert(s, copies) }>
        y = ConcatFromSequence<axis=0>(all) }"""
    feeds = [{"x": np.arange(2 * n).reshape(n, 2), "repeats": np.arange(n) % 3 * 2} for n in (4, 100)]
    check(parse(text, yes=True, two=[2]), *feeds)
