"""Each detection head against a decoder in NumPy, on images that are not square."""

import numpy as np
import onnxruntime
import pytest
from cli_models import fixed_outputs, photo, save
from onnx import helper
from PIL import Image

SIDE = 64
CELLS = 8 * 8 + 4 * 4 + 2 * 2
NAMES = ["cat", "driver's seat", "dog"]
METADATA = {"names": str(dict(enumerate(NAMES)))}
ANCHORS = np.array([[4, 6], [8, 5], [9, 12], [14, 20], [25, 15], [30, 40]])


@pytest.fixture(params=[(90, 160), (200, 125)], ids=["wide", "tall"])
def picture(request, tmp_path):
    Image.fromarray(photo(*request.param)).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def detections(ferrule, model, picture, *flags):
    found = ferrule.json("detect", model, "--input", picture, *flags)["detections"]
    return np.array([[*box["box"], box["score"], box["class"]] for box in found])


def corners(centres):
    return np.hstack([centres[:, :2] - centres[:, 2:4] / 2, centres[:, :2] + centres[:, 2:4] / 2])


def suppressed(boxes, scores):
    """Rows of corners, score and class, from a score for each box and class."""
    rows = np.column_stack([boxes, scores.max(1), scores.argmax(1)])
    rows, kept = rows[np.argsort(-rows[:, 4])], []
    while len(rows) and rows[0, 4] >= 0.25:
        kept.append(best := rows[0])
        common = (np.minimum(rows[:, 2:4], best[2:4]) - np.maximum(rows[:, :2], best[:2])).clip(0).prod(1)
        areas = (rows[:, 2:4] - rows[:, :2]).prod(1)
        rows = rows[(common / (areas + areas[0] - common) <= 0.45) | (rows[:, 5] != best[5])]
    assert len(kept) < (scores.max(1) >= 0.25).sum(), "nothing overlaps, so suppression goes untested"
    return np.array(kept)


def out_of_letterbox(rows, picture):
    size = np.array(Image.open(picture).size)
    inner = np.round(size * SIDE / size.max())
    points = (rows[:, :4].reshape(-1, 2, 2) - (SIDE - inner) // 2) * size / inner
    rows = np.hstack([points.clip(0, size).reshape(-1, 4), rows[:, 4:]])
    return rows[(rows[:, 2:4] > rows[:, :2]).all(1)]


def assert_same(found, expected):
    assert len(expected) >= 2
    np.testing.assert_allclose(found, expected, atol=0.011)


def candidates(count, scores):
    random = np.random.default_rng(count)
    parts = [random.uniform(0, SIDE, (count, 2)), random.uniform(15, 40, (count, 2)), random.random((count, scores))]
    return np.hstack(parts).astype("f")


@pytest.mark.parametrize("metadata", [METADATA, {}], ids=["named", "bare"])
def test_yolov8(ferrule, picture, tmp_path, metadata):
    table = candidates(CELLS, 3)
    model = fixed_outputs(tmp_path / "m.onnx", [1, 3, SIDE, SIDE], {"output0": table.T[None]}, metadata)
    expected = out_of_letterbox(suppressed(corners(table), table[:, 4:]), picture)
    assert_same(detections(ferrule, model, picture), expected)
    labels = {box["label"] for box in ferrule.json("detect", model, "--input", picture)["detections"]}
    assert labels == set(NAMES if metadata else ["class 0", "class 1", "class 2"])


@pytest.mark.parametrize("classes", [1, 3])
def test_yolov5(ferrule, picture, tmp_path, classes):
    table = candidates(3 * CELLS, 1 + classes)
    model = fixed_outputs(tmp_path / "m.onnx", [1, 3, SIDE, SIDE], {"output0": table[None]})
    expected = out_of_letterbox(suppressed(corners(table), table[:, 4:5] * table[:, 5:]), picture)
    assert_same(detections(ferrule, model, picture), expected)


def test_end_to_end_yolo_of_open_size(ferrule, picture, tmp_path):
    table = candidates(300, 1)
    table = np.column_stack([corners(table), table[:, 4], np.arange(300) % 3]).astype("f")
    metadata = METADATA | {"imgsz": str([SIDE, SIDE])}
    model = fixed_outputs(tmp_path / "m.onnx", ["n", 3, "h", "w"], {"output0": table[None]}, metadata)
    best = table[np.argsort(-table[:, 4])]
    assert_same(detections(ferrule, model, picture), out_of_letterbox(best[best[:, 4] >= 0.25], picture))


@pytest.mark.parametrize("layout", ["NCHW", "NHWC", "NAHWC"])
def test_raw_yolov3(ferrule, picture, tmp_path, layout):
    outputs, boxes, scores = {}, [], []
    for cells, anchors in ((4, ANCHORS[3:]), (8, ANCHORS[:3])):
        raw = np.random.default_rng(cells).normal(0.3, 0.8, (1, 3, cells, cells, 8)).astype("f")
        outputs[f"grid{cells}"] = {
            "NCHW": raw.transpose(0, 1, 4, 2, 3).reshape(1, 24, cells, cells),
            "NHWC": raw.transpose(0, 2, 3, 1, 4).reshape(1, cells, cells, 24),
            "NAHWC": raw,
        }[layout]
        squashed = 1 / (1 + np.exp(-raw))
        centres = (squashed[..., :2] + np.dstack(np.meshgrid(range(cells), range(cells)))) * SIDE / cells
        sizes = np.exp(raw[..., 2:4]) * anchors[:, None, None]
        boxes.append(corners(np.concatenate([centres, sizes], -1).reshape(-1, 4)))
        scores.append((squashed[..., 4:5] * squashed[..., 5:]).reshape(-1, 3))
    model = fixed_outputs(tmp_path / "m.onnx", [1, 3, SIDE, SIDE], outputs)
    assert "--anchors" in ferrule.fails("detect", model, "--input", picture)
    found = detections(ferrule, model, picture, "--anchors", ",".join(map(str, ANCHORS.ravel())))
    assert_same(found, out_of_letterbox(suppressed(np.vstack(boxes), np.vstack(scores)), picture))


def test_a_yolo_sees_the_image_letterboxed(ferrule, picture, tmp_path):
    """Here the scores are the colours of 6x14 patches of the input, so they show what the network was given."""
    table = candidates(CELLS, 0).T[None]
    nodes = [
        helper.make_node("AveragePool", ["image"], ["patches"], kernel_shape=[14, 12], strides=[10, 4]),
        helper.make_node("Reshape", ["patches", "shape"], ["scores"]),
        helper.make_node("Concat", ["boxes", "scores"], ["output0"], axis=1),
    ]
    ports = {"image": ("float32", [1, 3, SIDE, SIDE])}, {"output0": ("float32", [1, 7, CELLS])}
    model = save(tmp_path / "m.onnx", nodes, *ports, {"boxes": table, "shape": [1, 3, CELLS]})
    image, canvas = Image.open(picture), Image.new("RGB", (SIDE, SIDE), (114, 114, 114))
    inner = image.resize([round(side * SIDE / max(image.size)) for side in image.size], Image.Resampling.BILINEAR)
    canvas.paste(inner, [(SIDE - side) // 2 for side in inner.size])
    pixels = np.asarray(canvas, "f").transpose(2, 0, 1)[None] / 255
    scores = onnxruntime.InferenceSession(model).run(None, {"image": pixels})[0][0, 4:].T
    rows = out_of_letterbox(np.column_stack([corners(table[0].T), scores.max(1), scores.argmax(1)]), picture)
    found = detections(ferrule, model, picture, "--iou", 1, "--filter", "bilinear")
    np.testing.assert_allclose(found[:, 4], np.sort(rows[:, 4])[::-1], atol=1e-4)


FRACTIONS = np.float32([[0.1, 0.2, 0.5, 0.9], [0.5, 0.25, 1.1, 0.75], [0.3, 0.3, 0.4, 0.4], [0, 0, 0, 0]])
SCORES, CLASSES = np.float32([0.9, 0.7, 0.2, 0]), np.float32([2, 1, 1, 0])
PIXELS = FRACTIONS * SIDE
NCHW, NHWC = [1, 3, SIDE, SIDE], [1, SIDE, SIDE, 3]
FINISHED_HEADS = {
    "SSD": (NCHW, {"out": np.column_stack([0 * SCORES, CLASSES, SCORES, FRACTIONS])[None]}),
    "TensorFlow": (NHWC, {"a": FRACTIONS[:, [1, 0, 3, 2]], "classes": CLASSES, "b": SCORES, "n": np.float32(3)}),
    "EfficientNMS": (NCHW, {"a": np.int32([3]), "b": PIXELS, "c": SCORES, "d": CLASSES.astype("i")}),
    "scored boxes": (NCHW, {"dets": np.column_stack([PIXELS, SCORES]), "labels": CLASSES.astype(np.int64)}),
}


@pytest.mark.parametrize("head", FINISHED_HEADS)
def test_graphs_that_choose_their_own_boxes(ferrule, picture, tmp_path, head):
    shape, outputs = FINISHED_HEADS[head]
    model = fixed_outputs(tmp_path / "m.onnx", shape, {name: array[None] for name, array in outputs.items()})
    expected = np.column_stack([FRACTIONS.clip(0, 1) * (Image.open(picture).size * 2), SCORES, CLASSES])
    assert_same(detections(ferrule, model, picture), expected[:2])
    assert_same(detections(ferrule, model, picture, "--threshold", 0), expected[:3])


def test_detectnet_with_and_without_its_clustering(ferrule, picture, tmp_path):
    expected = np.array([[8, 16, 40, 60, 0.9, 1], [20, 4, 30, 24, 0.7, 0]])
    lists, coverage, offsets = np.zeros((2, 1, 50, 5), "f"), np.zeros((1, 2, 4, 4), "f"), np.zeros((1, 4, 4, 4), "f")
    lists[[1, 0], 0, 0] = expected[:, :5]
    for row, y, x, share in ((expected[0], 2, 1, 1), (expected[0], 2, 2, 0.9), (expected[1], 0, 1, 1)):
        coverage[0, int(row[5]), y, x] = row[4] * share
        offsets[0, :, y, x] = row[:4] - 16 * np.array([x, y, x, y])
    expected[:, :4] *= np.array(Image.open(picture).size * 2) / SIDE
    for outputs in ({"list0": lists[0], "list1": lists[1]}, {"coverage": coverage, "bboxes": offsets}):
        assert_same(detections(ferrule, fixed_outputs(tmp_path / "m.onnx", NCHW, outputs), picture), expected)


@pytest.mark.parametrize(("shape", "metadata"), [((1, 1000), {}), ((1, CELLS, 25), {}), ((1, 9, CELLS), METADATA)])
def test_any_other_head_is_refused_by_name(ferrule, picture, tmp_path, shape, metadata):
    model = fixed_outputs(tmp_path / "m.onnx", NCHW, {"mystery": np.zeros(shape, "f")}, metadata)
    assert f'"mystery" float32{list(shape)}' in ferrule.fails("detect", model, "--input", picture)


def test_a_trained_ssd_finds_and_draws_the_astronauts_face(ferrule, corpus, tmp_path):
    stem, source = corpus / "caffe/yufacedetectnet_ssd/yufacedetectnet-open-v1", corpus / "images/photos/astronaut.png"
    flags = ["--weights", f"{stem}.caffemodel", "-o", tmp_path / "drawn.png"]
    left, top, right, bottom = detections(ferrule, f"{stem}.prototxt", source, *flags)[0, :4].round().astype(int)
    assert left < 225 < right < left + 140 and top < 120 < bottom < top + 160
    changed = (np.asarray(Image.open(tmp_path / "drawn.png")) != Image.open(source).convert("RGB")).any(axis=2)
    assert changed[bottom - 1, left:right].all() and not changed[bottom + 1 :].any()
