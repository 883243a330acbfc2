"""PyTorch's modules, through `build` and `torch.compile`, on the CPU and on a GPU if there is one."""

import copy
import logging
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("ferrule._native", reason="the Python package is not built; `make test` builds it")
torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")

import ferrule  # noqa: E402
from ferrule._torch_compile import backend  # noqa: E402
from ferrule._torch_head_start import HeadStart  # noqa: E402
from ferrule._torch_weights import Watch  # noqa: E402
from torch import nn  # noqa: E402

OPTIONS = {"effort": 0}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.ReLU(), nn.Dropout())

    def forward(self, x, shift):
        y = self.layers(x)
        return y.reshape(x.shape[0], -1) + shift, y.mean(2)


@pytest.fixture(params=["cpu", "cuda"])
def device(request, caplog):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    torch.manual_seed(0)
    torch.compiler.reset()
    caplog.set_level(logging.INFO, "ferrule")
    return request.param


def sample(batch, length, device):
    return torch.randn(batch, 2, length, device=device), torch.randn(1, device=device)


def agree(ours, theirs, arguments):
    with torch.no_grad():
        torch.testing.assert_close(ours(*arguments), theirs(*arguments), atol=2e-3, rtol=2e-3)


def builds(caplog):
    assert "in PyTorch" not in caplog.text
    return caplog.text.count("runs in Ferrule")


def test_a_module_and_its_programs_are_built(device):
    net, example = Net().eval().to(device), sample(2, 9, device)
    open_axes = {0: "batch", 2: "length"}, None
    engine = ferrule.build(net, example_inputs=example, dynamic_shapes=open_axes, device=device, **OPTIONS)
    assert (engine.inputs[0], engine.info.shapes["x"]) == (("x", "float32", (-1, 2, -1)), (2, 2, 9))
    agree(engine, net, sample(3, 20, device))
    for program in (torch.export.export(net, example), torch.onnx.export(net, example, dynamo=True, verbose=False)):
        agree(ferrule.build(program, device=device, **OPTIONS), net, example)
    with pytest.raises(ferrule.InputError, match="example_inputs"):
        ferrule.build(net)


def test_one_engine_serves_all_sizes(device, caplog):
    net = Net().eval().to(device)
    compiled = torch.compile(net, backend=backend, dynamic=True, options=OPTIONS)
    for batch, length in [(3, 9), (3, 9), (4, 11), (5, 30)]:
        agree(compiled, net, sample(batch, length, device))
    assert builds(caplog) == 1


def test_changed_weights_and_other_instances_are_followed(device, caplog):
    net, arguments = Net().eval().to(device), sample(3, 9, device)
    other = Net().eval().to(device)
    compiled = torch.compile(net, backend=backend, options=OPTIONS)
    changes = [
        lambda: None,
        lambda: net.layers[0].weight.data.mul_(2),
        lambda: net.load_state_dict(copy.deepcopy(other.state_dict())),
        lambda: net.layers[1].running_mean.detach().add_(1),
    ]
    for change in changes:
        change()
        for _ in range(2):
            agree(compiled, net, arguments)
    for _ in range(2):
        agree(torch.compile(other, backend=backend, options=OPTIONS), other, arguments)
    assert builds(caplog) == 5


@pytest.mark.parametrize("kind", ["mapped", "borrowed", "lent", "lent later", "own"])
def test_writes_that_pytorch_does_not_count_are_followed(caplog, tmp_path, kind):
    torch.compiler.reset()
    caplog.set_level(logging.INFO, "ferrule")
    layer, arguments = nn.Linear(3, 2), (torch.ones(1, 3),)
    torch.save(layer.state_dict(), tmp_path / "weights.pt")
    if kind == "mapped":
        layer.load_state_dict(torch.load(tmp_path / "weights.pt", mmap=True), assign=True)
    view = layer.weight.detach().numpy() if kind in ("borrowed", "lent") else None
    if kind == "borrowed":
        layer.weight.data = torch.from_numpy(view := view.copy())
    compiled = torch.compile(layer, backend=backend, options=OPTIONS)
    agree(compiled, layer, arguments)
    if kind == "lent later":
        view = layer.weight.detach().numpy()
    for _ in range(2):
        with torch.no_grad():
            compiled(*arguments)
    stays_mapped = kind == "mapped" and not hasattr(torch.UntypedStorage, "_swap_data_ptr_")
    assert ("each call compares" in caplog.text) == (view is not None or stays_mapped)
    (layer.weight.data if view is None else view)[1, 2] = 9
    agree(compiled, layer, arguments)
    assert builds(caplog) == 2


@pytest.mark.parametrize("is_lent_first", [True, False])
@pytest.mark.parametrize("is_parameter", [True, False])
def test_a_write_through_dlpack_is_noticed(caplog, is_parameter, is_lent_first):
    weight = nn.Parameter(torch.ones(3)) if is_parameter else torch.ones(3)

    def lend():
        return np.from_dlpack(weight.detach() if is_parameter else weight)

    _views = [weight.detach(), weight.detach()[1:], weight[1:]]
    view = lend() if is_lent_first else None
    watch = Watch([weight])
    assert watch.holds([weight]) and ("each call compares" in caplog.text) == is_lent_first
    view = view if is_lent_first else lend()
    assert watch.holds([weight])
    view[1] = 9
    assert not watch.holds([weight])


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x.add_(1) * 2, "in place"),
        (lambda x: (x[1:], x * 2), "shares memory"),
        (lambda x: x + torch.rand_like(x), "random"),
        (lambda x: torch.linalg.eigvalsh(x.T @ x), "cannot export"),
    ],
    ids=["mutation", "view", "random", "operator"],
)
def test_what_cannot_be_compiled_stays_in_pytorch(device, caplog, function, reason):
    compiled = torch.compile(function, backend=backend, options=OPTIONS)
    for _ in range(2):
        seen = []
        for run in (compiled, function):
            torch.manual_seed(1)
            x = torch.randn(3, 3, device=device)
            seen.append((run(x), x))
        torch.testing.assert_close(*seen)
    assert any("stays in PyTorch" in line and reason in line for line in caplog.messages), caplog.text


def test_gradients_still_flow(device, caplog):
    layer = nn.Linear(2, 1).to(device)
    torch.compile(layer, backend=backend)(torch.ones(2, device=device)).backward()
    assert layer.weight.grad.tolist() == [[1, 1]] and "no_grad" in caplog.text


@pytest.mark.parametrize(
    "change", ["swapped back", "another's", "transposed", "another row", "set", "new parameter", "assigned"]
)
def test_weights_that_are_replaced_without_a_write_are_followed(device, caplog, change):
    layer, other = (nn.Linear(3, 3, bias=False).to(device) for _ in range(2))
    rows, arguments = torch.randn(2, 3, 3, device=device), (torch.randn(2, 3, device=device),)
    layer.weight.data = rows[0]
    compiled = torch.compile(layer, backend=backend, options=OPTIONS)
    for _ in range(3):
        agree(torch.compile(other, backend=backend, options=OPTIONS), other, arguments)
        agree(compiled, layer, arguments)
    if change == "swapped back":
        layer.weight.data = rows[0] * 2
        agree(compiled, layer, arguments)
    if change == "new parameter":
        layer.weight = nn.Parameter(rows[1])
    elif change == "set":
        layer.weight.requires_grad_(False).set_(other.weight.detach())
    elif change == "assigned":
        layer.double().float().load_state_dict(other.state_dict(), assign=True)
    else:
        layer.weight.data = {
            "swapped back": rows[0],
            "another's": other.weight.data,
            "transposed": rows[0].T,
            "another row": rows[1],
        }[change]
    for _ in range(2):
        agree(compiled, layer, arguments)
    assert builds(caplog) >= 3


def test_a_write_to_a_storage_of_two_models_is_seen_by_both(device):
    flat = torch.randn(2, 3, device=device)
    first, second = Watch([top := flat[0]]), Watch([bottom := flat[1]])
    flat[1] += 1
    assert first.holds([top]) and not second.holds([bottom])


def test_cuda_graphs_may_change_the_weights_and_may_record_the_model(device):
    if device == "cpu":
        pytest.skip("there are no CUDA graphs on the CPU")
    layer, x = nn.Linear(3, 2).cuda().requires_grad_(False), torch.ones(1, 3, device="cuda")
    with torch.cuda.graph(step := torch.cuda.CUDAGraph()):
        layer.weight.add_(1)
    compiled = torch.compile(layer, backend=backend, options=OPTIONS)
    for _ in range(2):
        agree(compiled, layer, (x,))
        step.replay()
    agree(compiled, layer, (x,))
    with torch.no_grad(), torch.cuda.graph(call := torch.cuda.CUDAGraph()):
        y = compiled(x)
    x.mul_(2)
    step.replay()
    call.replay()
    torch.testing.assert_close(y, layer(x))


class Started:
    """A back end that notes what each call's head start was given."""

    def __init__(self):
        self.starts, self.taken = [], []

    def start(self, *found):
        if self.taken:
            self.starts.append(found)
        return len(self.starts) or None

    def __call__(self, module, _):
        head_start = HeadStart([node for node in module.graph.nodes if node.op == "placeholder"], self.start)

        def run(*arguments):
            self.taken.append(head_start.take(arguments))
            return module(*arguments)

        return run


@pytest.mark.parametrize("stance", [{}, {"skip_guard_eval_unsafe": True}])
def test_a_head_start_is_taken_once_by_its_own_call(stance):
    torch.compiler.reset()
    layer, noted = nn.Linear(3, 2), Started()
    compiled = torch.compile(layer, backend=noted)
    compiled(torch.ones(3))
    for _ in range(3):
        before = len(noted.starts)
        with torch.compiler.set_stance("default", **stance):
            compiled(x := torch.ones(3))
        assert len(noted.starts) == before + 1 == noted.taken[-1]
        assert {*map(id, noted.starts[-1])} == {id(x), id(layer.weight), id(layer.bias)}


def test_a_head_start_whose_guards_fail_is_never_taken():
    torch.compiler.reset()
    noted, x = Started(), torch.ones(3)
    compiled = torch.compile(lambda x, doubles: x * 2 if doubles else x + 5, backend=noted)
    for doubles in [True, True, False] * 3:
        before = len(noted.starts)
        assert compiled(x, doubles).tolist() == [2 if doubles else 6] * 3
        assert noted.taken[-1] is None or noted.taken[-1] > before
    before = len(noted.starts)
    for doubles in [True, False] * 10:
        compiled(x, doubles)
    assert len(noted.starts) == before


@pytest.mark.parametrize(("lookup", "bad"), [("embedding(i)", 5), ("embedding(i)", -1), ("(table * i[0])[i, 0]", -6)])
def test_an_index_that_pytorch_refuses_is_an_error(device, lookup, bad):
    script = f"""
import torch
from ferrule._torch_compile import backend
embedding = torch.nn.Embedding(5, 4).requires_grad_(False).to("{device}")
table = embedding.weight
compiled = torch.compile(lambda i: {lookup}, backend=backend, options={OPTIONS})
for token in (1, 2, {-5 if bad == -6 else 4}, {bad}):
    print(compiled(torch.tensor([0, token], device="{device}")).cpu().shape[0], flush=True)
"""
    # On a GPU, PyTorch's own error leaves CUDA unusable.
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert result.returncode != 0 and result.stdout.split()[:4] == ["2"] * 3, result.stderr
    assert "in PyTorch" not in result.stderr.partition("Traceback")[0]


def test_indices_of_every_kind_that_are_in_range_pass(device, caplog):
    def look_up(y, i):
        z = y.clone()
        z[i] = 1
        column = i.abs()[:, None]
        taken = y.gather(-1, column)
        return y[i, i], taken, y.index_select(-1, i.abs()), y.scatter(0, column, taken), z, y[:, 1] + 1

    compiled = torch.compile(look_up, backend=backend, options=OPTIONS, dynamic=True)
    for rows, indices in [(5, [0, -4, 2]), (6, [3, 1, -2, 0]), (7, [1, -2])]:
        agree(compiled, look_up, (torch.randn(rows, 9, device=device), torch.tensor(indices, device=device)))
    assert builds(caplog) == 1
