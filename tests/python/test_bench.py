"""`bench` with ranges of sizes, and its totals for each operator."""

import pytest
from cli_models import echo, save
from onnx import helper

BRIEFLY = ["--seconds", "1", "--device", "cpu"]


def changing(ferrule, model, *shapes):
    report = ferrule.json("bench", model, *(f"--shape={shape}" for shape in shapes), *BRIEFLY)
    return report, report["changing_sizes"]


def test_sizes_are_drawn_from_the_range_in_its_steps(ferrule, tmp_path):
    report, drawn = changing(ferrule, echo(tmp_path / "m.onnx", [1, "n"]), "1x8..30:8")
    assert report["inputs"][0]["shape"] == [1, 16]
    assert drawn["sizes"] == 3 < drawn["requests"]
    for times in (drawn["first_call"], drawn["steady"]):
        assert 0 < times["median_ms"] <= times["max_ms"] and times["mean_ms"] <= times["max_ms"]


def test_inputs_share_a_range_and_axes_do_not(ferrule, tmp_path):
    port = ("float32", ["h", "w"])
    model = save(tmp_path / "m.onnx", [helper.make_node("Add", ["a", "b"], ["y"])], {"a": port, "b": port}, {"y": port})
    assert changing(ferrule, model, "a=2..3x2..3", "b=2..3x2..3")[1]["sizes"] == 4
    assert "first call" in ferrule("bench", model, "--shape=a=2..3x2", "--shape=b=2..3x2", "--seconds", 0).stdout


@pytest.mark.parametrize(
    "words",
    [
        ["bench", "--shape", "1x9..8"],
        ["bench", "--shape", "1x8.."],
        ["bench", "--shape", "1x8:2"],
        ["bench", "--shape", "1x8..9:0"],
        ["bench", "--shape", "1x8..9", "--batch", "2"],
        ["run", "--shape", "1x8..9"],
    ],
)
def test_a_wrong_range_is_a_wrong_command_line(ferrule, words):
    assert "range" in ferrule.fails(*words, "m.onnx", status=2)


def test_the_operators_add_up_their_steps(ferrule, root):
    report = ferrule.json("bench", root / "examples/digits/digits.onnx", "--seconds", "0.01", "--profile")
    assert sum(total["steps"] for total in report["operators"]) == len(report["steps"])
    for total in report["operators"]:
        times = [step["ms"] for step in report["steps"] if step["operation"] == total["operation"]]
        assert (total["steps"], total["ms"]) == (len(times), pytest.approx(sum(times)))
    assert report["operators"] == sorted(report["operators"], key=lambda total: -total["ms"])
