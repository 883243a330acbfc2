"""An output that is the very array of an input."""

import ferrule
import numpy as np
import pytest

SCATTER = "ScatterND(cache, place, row)"
PORTS = "(float[50, 16] cache, int64[1, 1] place, float[1, 16] row) => (float[50, 16] next, float[16] total)"
TOTAL = "ReduceSum<keepdims=0>({}, axes)"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """A device's name, and functions that move an array there and back."""
    if request.param == "cpu":
        return "cpu", np.array, np.array
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return "cuda", lambda array: torch.tensor(array, device="cuda"), lambda tensor: tensor.cpu().numpy()


@pytest.mark.parametrize(
    "body",
    [
        f"next = {SCATTER}\n total = {TOTAL.format('next')}",
        f"next = {SCATTER}\n total = {TOTAL.format('cache')}",
        f"total = {TOTAL.format('cache')}\n next = {SCATTER}",
        f"turned = Slice(cache, last, first, axes, last)\n next = Add(turned, row)\n total = {TOTAL.format('cache')}",
        f"rest = Slice(cache, axes, last)\n next = Concat<axis=0>(row, rest)\n total = {TOTAL.format('rest')}",
    ],
    ids=["scatter", "old_cache_read_later", "old_cache_read_earlier", "reversed", "shifted"],
)
def test_a_cache_in_place_gives_what_separate_arrays_do(model, device, body):
    name, there, back = device
    network = model(f"{PORTS} {{ {body} }}", axes=np.array([0]), last=np.array([-1]), first=np.array([-99]))
    engine = ferrule.build(network, device=name, effort=0)
    random = np.random.default_rng(0)
    wanted = random.integers(-9, 9, (50, 16)).astype(np.float32)
    cache, total = there(wanted), there(np.zeros(16, np.float32))
    for step in range(12):
        others = {"place": np.array([[step * 7 % 50]]), "row": random.integers(-9, 9, (1, 16)).astype(np.float32)}
        wanted, wanted_total = engine.run({"cache": wanted, **others}).values()
        engine.run({"cache": cache, **others}, {"next": cache, "total": total})
        np.testing.assert_array_equal(back(cache), wanted)
        np.testing.assert_array_equal(back(total), wanted_total)


@pytest.mark.parametrize("heads", [1, 3])
def test_a_cache_may_grow_within_one_array(model, device, heads):
    name, there, back = device
    network = model("(float[H, S, 8] past, float[H, 1, 8] row) => (float[H, T, 8] y) { y = Concat<axis=1>(past, row) }")
    engine = ferrule.build(network, device=name, effort=0)
    wanted = np.random.default_rng(0).standard_normal((heads, 9, 8), np.float32)
    cache = there(wanted * (np.arange(9) < 2)[:, None])
    for seen in range(2, 9):
        engine.run({"past": cache[:, :seen], "row": wanted[:, seen : seen + 1]}, {"y": cache[:, : seen + 1]})
    np.testing.assert_array_equal(back(cache), wanted)
