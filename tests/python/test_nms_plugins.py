"""TensorRT's suppression plugins as ONNX nodes, against suppressing each class apart with OpenCV."""

import cv2
import numpy as np
import onnx
import pytest
from caffe_files import noise
from numpy.testing import assert_allclose

CENTRES = noise(2, 200, 2, low=0)
SIZES = noise(2, 200, 2, seed=1, low=0.1, high=0.4)
CORNERS = np.concatenate([CENTRES - SIZES / 2, CENTRES + SIZES / 2], 2)
SCORES = noise(2, 200, 3, low=0)
OUTPUTS = ["count", "boxes", "scores", "classes"]


def run_plugin(ferrule, folder, kind, inputs, domain="", **attributes):
    node = onnx.helper.make_node(kind, list(inputs), OUTPUTS, domain=domain, plugin_version="1", **attributes)
    declared = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, a.shape) for name, a in inputs.items()]
    graph = onnx.helper.make_graph(
        [node], "nms", declared, [onnx.helper.make_empty_tensor_value_info(n) for n in OUTPUTS]
    )
    onnx.save(onnx.helper.make_model(graph), folder / "nms.onnx")
    return ferrule.run(folder / "nms.onnx", inputs)


def check(found, labels, rows, padding, top_k=0, clip=False):
    for image in range(2):
        boxes = np.concatenate([CORNERS[image, :, :2], SIZES[image]], 1).tolist()
        kept = [
            (SCORES[image, index, label], label, index)
            for label in labels
            for index in cv2.dnn.NMSBoxes(boxes, SCORES[image, :, label].tolist(), 0.6, 0.3, top_k=top_k)
        ]
        scores, classes, indices = map(list, zip(*sorted(kept, reverse=True)[:rows], strict=True))
        count = len(scores)
        assert found["count"].ravel()[image] == count
        assert found["scores"][image].tolist() == scores + [0] * (rows - count)
        assert found["classes"][image].tolist() == classes + [padding] * (rows - count)
        corners = CORNERS[image, indices]
        assert_allclose(found["boxes"][image, :count], corners.clip(0, 1) if clip else corners, atol=1e-5)


def test_batched_nms(ferrule, tmp_path):
    settings = {"shareLocation": 1, "backgroundLabelId": 1, "numClasses": 3, "topK": 30, "keepTopK": 60}
    inputs = {"b": CORNERS[:, :, None], "s": SCORES}
    found = run_plugin(ferrule, tmp_path, "BatchedNMS_TRT", inputs, scoreThreshold=0.6, iouThreshold=0.3, **settings)
    assert found["classes"].dtype == np.float32
    check(found, [0, 2], 60, -1, top_k=30, clip=True)


ANCHORS = noise(1, 200, 4, low=0.2, high=0.6)
CODED = np.concatenate([(CENTRES - ANCHORS[..., :2]) / ANCHORS[..., 2:], np.log(SIZES / ANCHORS[..., 2:])], 2)


@pytest.mark.parametrize(
    ("inputs", "coding"),
    [
        ({"b": CORNERS, "s": SCORES}, 0),
        ({"b": np.concatenate([CENTRES, SIZES], 2), "s": SCORES}, 1),
        ({"b": CORNERS - ANCHORS, "s": SCORES, "a": ANCHORS}, 0),
        ({"b": CODED, "s": SCORES, "a": ANCHORS}, 1),
    ],
)
def test_efficient_nms(ferrule, tmp_path, inputs, coding):
    settings = {"score_threshold": 0.6, "iou_threshold": 0.3, "max_output_boxes": 40, "background_class": -1}
    found = run_plugin(ferrule, tmp_path, "EfficientNMS_TRT", inputs, "TRT", box_coding=coding, **settings)
    assert (found["count"].shape, found["classes"].dtype) == ((2, 1), np.int32)
    check(found, range(3), 40, 0)
