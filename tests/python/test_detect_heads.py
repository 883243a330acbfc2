"""Heads that resemble each other are told apart, and outputs that contradict a head are an error."""

import numpy as np
import pytest
from cli_models import fixed_outputs, photo, save
from onnx import helper
from PIL import Image

SIDE = 128
CELLS = 16 * 16 + 8 * 8 + 4 * 4
NAMES = {"names": str(dict(enumerate(["cat", "dog", "fox"])))}
# The photograph is twice the input's width, and a letterbox puts it 32 pixels down.
WIDTH, HEIGHT = 256, 128
CENTRE, CORNERS, BOX = [64, 60, 40, 20], [44, 50, 84, 70], [88, 36, 168, 76]
FRACTIONS, STRETCHED = np.divide(CENTRE, SIDE), [88, 50, 168, 70]


@pytest.fixture
def detect(ferrule, tmp_path):
    """The detections, or with `status=1` the message, for a model that gives these outputs."""
    Image.fromarray(photo(HEIGHT, WIDTH)).save(tmp_path / "photo.png")

    def run(outputs, metadata=None, *flags, status=0, shape=(1, 3, SIDE, SIDE)):
        outputs = outputs if isinstance(outputs, dict) else {"output0": outputs}
        model = fixed_outputs(tmp_path / "m.onnx", shape, outputs, metadata)
        words = "detect", model, "--input", tmp_path / "photo.png", *flags
        return ferrule.fails(*words) if status else ferrule.json(*words)["detections"]

    return run


def rows(count, *filled, first=9):
    table = np.zeros((1, count, len(filled[0])), "f")
    table[0, first : first + len(filled)] = filled
    return table


def columns(*filled):
    return rows(CELLS, *filled).transpose(0, 2, 1).copy()


def mask_of(found):
    counts = found["mask"]["counts"]
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(found["mask"]["size"][::-1]).T


def raw_yolox():
    # Row 297 is the cell at x = 1, y = 5 of the grid of stride 16. The image lies in the top left corner.
    return rows(CELLS, [3, -3.25, np.log(2.5), np.log(1.25), 1, 0, 0.9, 0], first=256 + 41)


def detr(last):
    logits = np.full((1, 100, 4), -9, "f")
    logits[..., 3] = last
    logits[0, 9] = [-30, np.log(9), -30, 0 if last > 0 else -30]
    return {"logits": logits, "pred_boxes": rows(100, FRACTIONS), "3722": np.ones((1, 100, 16), "f")}


BOX_HEADS = {
    "YOLOv8 in fractions": (columns([*FRACTIONS, 0, 0.9, 0]), {}, BOX),
    "YOLOv8 in rows": (rows(CELLS, [*CENTRE, 0, 0.9, 0]), NAMES, BOX),
    "YOLOv5 in fractions": (rows(3 * CELLS, [*FRACTIONS, 1, 0, 0.9, 0]), {}, BOX),
    "YOLOv6": (rows(CELLS, [*CENTRE, 0, 0, 0.9, 0]) + np.eye(8, dtype="f")[4], {}, BOX),
    "YOLOX": (raw_yolox(), {}, BOX),
    "decoded YOLOX": (rows(CELLS, [64, 28, 40, 20, 1, 0, 0.9, 0]), NAMES, BOX),
    "RT-DETR with scores": (rows(300, [*FRACTIONS, 0, 0.9, 0]), NAMES, STRETCHED),
    "RT-DETR with two scores": (rows(300, [*FRACTIONS, 0, 0.9]), {}, STRETCHED),
    "RT-DETR with classes": (rows(300, [*FRACTIONS, 0.9, 1]), NAMES | {"head": "RTDETRDecoder"}, STRETCHED),
    "RT-DETR without metadata": (rows(300, [*FRACTIONS, 0.9, 1]), {}, STRETCHED),
    "RT-DETR with logits": (detr(-9), {}, STRETCHED),
    "DETR": (detr(9), {}, STRETCHED),
    "end-to-end in fractions": (rows(300, [*np.divide(CORNERS, SIDE), 0.9, 1]), {"end2end": "True"}, BOX),
}


@pytest.mark.parametrize("head", BOX_HEADS)
def test_each_head_gives_the_same_object(detect, head):
    outputs, metadata, box = BOX_HEADS[head]
    (found,) = detect(outputs, metadata)
    assert (found["class"], found["score"], found["box"]) == (1, pytest.approx(0.9), pytest.approx(box, abs=0.011))


def prototypes():
    """The first is x - 60 and the second y - 56, in the input's pixels."""
    planes = np.zeros((1, 32, 32, 32), "f")
    planes[0, :2] = (np.indices((32, 32))[::-1] + 0.5) * 4 - np.reshape([60, 56], (2, 1, 1))
    return planes


WEIGHTS = [1, -2, *np.linspace(-2, 2, 30)]
SEGMENTERS = {
    "YOLOv8": (columns([*CENTRE, 0, 0.9, 0, *WEIGHTS]), NAMES | {"task": "segment"}),
    "YOLOv8 without metadata": (columns([*CENTRE, 0, 0.9, 0, *WEIGHTS]), {}),
    "YOLOv5": (rows(3 * CELLS, [*CENTRE, 1, 0, 0.9, 0, *WEIGHTS]), NAMES),
    "end-to-end": (rows(300, [*CORNERS, 0.9, 1, *WEIGHTS]), NAMES | {"task": "segment", "end2end": "True"}),
}


@pytest.mark.parametrize("head", SEGMENTERS)
def test_masks_are_sums_of_prototypes_cut_to_the_box(detect, tmp_path, head):
    table, metadata = SEGMENTERS[head]
    (found,) = detect({"output0": table, "output1": prototypes()}, metadata, "-o", tmp_path / "drawn.png")
    y, x = np.indices((HEIGHT, WIDTH))
    in_box = (x >= 88) & (x < 168) & (y >= 36) & (y < 76)
    expected = in_box & ((x + 0.5) / 2 - 60 > 2 * ((y + 0.5) / 2 + 32 - 56))
    assert (found["class"], found["box"]) == (1, BOX)
    np.testing.assert_array_equal(mask_of(found), expected)
    tinted = (np.asarray(Image.open(tmp_path / "drawn.png")) != photo(HEIGHT, WIDTH)).any(axis=2)
    np.testing.assert_array_equal(tinted[38:74, 90:166], expected[38:74, 90:166])


POINTS = [50, 55, 0.75, 80, 10, 0.25]
POSE = {"task": "pose", "names": "{0: 'person'}"}


@pytest.mark.parametrize(
    ("table", "metadata", "scores"),
    [
        (columns([*CENTRE, 0.9, *POINTS]), POSE | {"kpt_shape": "[2, 3]"}, (0.75, 0.25)),
        (columns([*CENTRE, 0.9, *POINTS]), POSE, (0.75, 0.25)),
        (columns([*CENTRE, 0.9, 50, 55, 80, 10]), POSE | {"kpt_shape": "[2, 2]"}, (1, 1)),
        (rows(300, [*CORNERS, 0.9, 0, *POINTS]), POSE | {"kpt_shape": "[2, 3]", "end2end": "True"}, (0.75, 0.25)),
    ],
)
def test_key_points_are_in_the_images_pixels(detect, table, metadata, scores):
    (found,) = detect(table, metadata)
    assert found["box"] == BOX and found["keypoints"] == [[100, 46, scores[0]], [160, 0, scores[1]]]


def test_rotated_boxes_are_suppressed_by_their_own_overlap(detect):
    # The second crosses the first, and has the same upright box. The third lies along the first.
    bars = [[64, 64, 60, 6, score, 0, 0, angle] for score, angle in ((0.9, 0.7), (0.8, -0.7), (0.7, 0.72))]
    first, second = detect(columns(*bars), NAMES | {"task": "obb"})
    assert (first["rotated"], second["rotated"]) == ([128, 64, 120, 12, 0.7], [128, 64, 120, 12, -0.7])
    along, across = np.array([np.cos(0.7), np.sin(0.7)]) * 60, np.array([-np.sin(0.7), np.cos(0.7)]) * 6
    corners = np.array([along + across, along - across, -along - across, across - along]) + (128, 64)
    np.testing.assert_allclose(first["corners"], corners, atol=0.011)
    np.testing.assert_allclose(first["box"], [*corners.min(0), *corners.max(0)], atol=0.011)


RCNN = {"boxes": np.float32([[0, 0, 9, 9], CORNERS]), "labels": np.int64([2, 1]), "scores": np.float32([0.1, 0.9])}


@pytest.mark.parametrize("side", [SIDE, 28], ids=["pasted", "of the box"])
def test_mask_rcnn(detect, side):
    planes = np.zeros((2, 1, side, side), "f")
    planes[(1, 0, slice(50, 70), slice(44, 64)) if side == SIDE else (1, 0, slice(None), slice(14))] = 1
    (found,) = detect(RCNN | {"masks": planes}, shape=(3, SIDE, SIDE))
    expected = np.zeros((HEIGHT, WIDTH), bool)
    expected[50:70, 88:128] = True
    np.testing.assert_array_equal(mask_of(found), expected)


def test_keypoint_rcnn(detect):
    points = np.float32([np.zeros((6, 3)), [[50, 55, 1]] * 6])
    (found,) = detect(RCNN | {"keypoints": points, "keypoints_scores": np.arange(12, dtype="f").reshape(2, 6)})
    assert found["box"] == STRETCHED and found["keypoints"] == [[100, 55, score] for score in range(6, 12)]


SSD = [0, 1, 0.9, 0.1, 0.2, 0.5, 0.9]
CONTRADICTIONS = {
    "pose without metadata": (columns([*CENTRE, 0.9, *POINTS]), {}, "a score is 80"),
    "OBB without metadata": (columns([*CENTRE, 0.9, 0, -0.5]), {}, "a score is -0.5"),
    "more classes than names": (columns([*CENTRE, 0.9, 0, 0, 0.5]), NAMES, "for 3 class names"),
    "YOLOv5-seg without prototypes": (rows(3 * CELLS, [*CENTRE, 1, 0, 0.9, 0, *WEIGHTS]), {}, "a score is -2"),
    "undecoded YOLOv5": (np.full((1, 3 * CELLS, 8), 0.6, "f"), {}, "relative to their cells"),
    "logits": (columns([*CENTRE, 3, -4, -5]), {}, "a score is 3"),
    "NaN in one score": (columns([*CENTRE, 0.1, np.nan, 0.1]), {}, "NaN"),
    "NaN in a box": (columns([np.nan, 60, 40, 20, 0.9, 0, 0]), {}, "NaN"),
    "NaN in an objectness": (rows(3 * CELLS, [*CENTRE, np.nan, 0.9]), {}, "NaN"),
    "NaN in an SSD": (np.full((1, 1, 5, 7), np.nan, "f"), {}, "NaN"),
    "an SSD in pixels": (np.float32([[[[*SSD[:3], *CORNERS]]]]), {}, "fraction"),
    "an SSD's columns in another order": (np.float32([[[[0, 0.9, 1, *SSD[3:]]]]]), {}, "a class number is 0.9"),
    "a class past the names": (rows(300, [*CORNERS, 0.9, 3]), NAMES, "only 3 class names"),
    "a class before its score": (rows(300, [*CORNERS, 1, 0.9]), {}, "a class number is 0.9"),
    "centres for corners": (rows(300, [*CENTRE, 0.9, 1]), {}, "out of order"),
    "fractions of either kind": (rows(300, [0.2, 0.2, 0.3, 0.3, 0.9, 1]), {}, "nothing shows"),
    "queries in pixels": (rows(300, [*CENTRE, 0, 0.9, 0]), NAMES, "fraction"),
}


@pytest.mark.parametrize("kind", CONTRADICTIONS)
def test_outputs_that_contradict_their_head_are_named(detect, kind):
    table, metadata, cause = CONTRADICTIONS[kind]
    message = detect(table, metadata, status=1)
    assert cause in message and f'"output0" float32{list(table.shape)}' in message


@pytest.mark.parametrize("last_class", [0, 56])
def test_deepstreams_rows_do_not_pass_for_a_yolov5_of_one_class(detect, last_class):
    table = rows(3 * CELLS, [*CORNERS, 0.9, 0], [*CORNERS, 0, last_class]) + np.float32([0, 0, 0, 0, 1e-4, 0])
    assert "not a detection head" in detect(table, status=1)


@pytest.mark.parametrize(("ending", "status"), [([0, 0.9], 0), ([0.9, 0], 1)], ids=["YOLOv7", "YOLO-NAS"])
def test_a_flat_list_must_have_its_class_before_its_score(ferrule, tmp_path, ending, status):
    Image.fromarray(photo(HEIGHT, WIDTH)).save(picture := tmp_path / "photo.png")
    nodes = [
        helper.make_node("ReduceMax", ["x"], ["most"], axes=[1, 2, 3], keepdims=0),
        helper.make_node("Cast", ["most"], ["is_lit"], to=9),
        helper.make_node("Compress", ["table", "is_lit"], ["y"], axis=0),
    ]
    ports = {"x": ("float32", [1, 3, SIDE, SIDE])}, {"y": ("float32", ["n", 7])}
    model = save(tmp_path / "m.onnx", nodes, *ports, {"table": np.float32([[0, *CORNERS, *ending]])})
    if status:
        assert "a class number is 0.9" in ferrule.fails("detect", model, "--input", picture)
    else:
        assert [found["box"] for found in ferrule.json("detect", model, "--input", picture)["detections"]] == [BOX]


def test_a_crowd_loses_no_box(detect):
    crowd = [[4 + 6 * x, 34 + 3 * y, 2, 2, 0.9 if x else 0.1] for x in range(20) for y in range(20)]
    assert len(detect(rows(3 * CELLS, *[[*box, 0.9] for box in crowd]), None, "--threshold", 0.01)) == 380


def test_classes_are_chosen_by_name_or_number(detect):
    table = columns(*[[*CENTRE, *scores] for scores in np.diag([0.9, 0.8, 0.7])])
    assert [found["label"] for found in detect(table, NAMES, "--classes", "fox, 0")] == ["cat", "fox"]
    assert '"fox"' in detect(table, NAMES, "--classes", "fix", status=1)
    assert "below 3" in detect(table, NAMES, "--classes", "3", status=1)


def test_captions_tell_names_of_other_scripts_apart(detect, tmp_path):
    ctypes = pytest.importorskip("ctypes.util")
    if not ctypes.find_library("pangocairo-1.0"):
        pytest.skip("Pango is not installed")
    drawn = []
    for name in ("кот", "пёс"):
        detect(columns([*CENTRE, 0.9]), {"names": str({0: name})}, "-o", tmp_path / "drawn.png")
        drawn.append(np.asarray(Image.open(tmp_path / "drawn.png")))
    assert (drawn[0] != drawn[1]).any()
