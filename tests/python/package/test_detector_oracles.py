"""Real exports, against the post-processing of those who made them, on the same outputs and a wide photograph."""

import os
import types

import ferrule
import numpy as np
import pytest
from PIL import Image

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def photograph(corpus):
    return Image.open(corpus / "images/photos/chelsea.png").convert("RGB")


def rows_of(found):
    return np.array([box[:6] for box in found])


def assert_masks_agree(found, expected):
    ours, theirs = np.array([box.mask for box in found]), np.asarray(expected, bool)
    assert theirs.sum() > 1000
    assert ((ours & theirs).sum((1, 2)) >= 0.98 * (ours | theirs).sum((1, 2))).all()


def exported_yolo(name, folder, photograph, **options):
    """With random weights, and statistics and heads that make its outputs vary as a trained one's do."""
    os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_CONFIG_DIR": str(folder)}
    ultralytics = pytest.importorskip("ultralytics")
    torch.manual_seed(0)
    model = ultralytics.YOLO(f"{name}.yaml")
    for module in model.model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
        elif isinstance(module, torch.nn.Conv2d) and module.bias is not None:
            module.bias.data.zero_()
    with torch.no_grad():
        model.model.train()(torch.tensor(letterboxed(photograph)) + 0.1 * torch.randn(8, 3, 160, 160))
    model.model.eval().pt_path = str(folder / "model.pt")
    return model.export(format="onnx", imgsz=160, simplify=False, opset=18, **options), len(model.names)


def letterboxed(photograph):
    from ultralytics.data.augment import LetterBox

    return np.float32(LetterBox((160, 160))(image=np.asarray(photograph)).transpose(2, 0, 1)[None] / 255)


@pytest.mark.parametrize("options", [{}, {"nms": True}], ids=["raw", "nms"])
@pytest.mark.parametrize("task", ["detect", "seg", "pose", "obb"])
def test_ultralytics_heads(photograph, tmp_path, options, task):
    path, classes = exported_yolo("yolo11n" if task == "detect" else f"yolo11n-{task}", tmp_path, photograph, **options)
    from ultralytics.utils import nms, ops

    # The oracle's own letterbox feeds one run, whose outputs a second model then gives for any image.
    engine, size = ferrule.build(path, device="cpu"), photograph.size[::-1]
    outputs = engine.run({"images": letterboxed(photograph)})
    table, *prototypes = (torch.tensor(array) for array in outputs.values())
    is_end_to_end = bool(options)
    scores = table[0, :, 4] if is_end_to_end else table[0, 4 : 4 + classes].amax(0)
    threshold = float(scores.unique()[-41:][:2].mean())
    found = ferrule.Detector(replay(path, outputs), threshold=threshold)(photograph)
    (rows,) = nms.non_max_suppression(table, threshold, nc=classes, rotated=task == "obb", end2end=is_end_to_end)
    rows[:, :4] = ops.scale_boxes((160, 160), rows[:, :4], size, xywh=task == "obb")
    upright = ops.xywhr2xyxyxyxy(rows[:, [0, 1, 2, 3, 6]]) if task == "obb" else rows[:, :4].view(-1, 2, 2)
    upright = upright.clamp(torch.zeros(2), torch.tensor(photograph.size))
    shown = (upright.amax(1) > upright.amin(1)) if task == "obb" else (upright[:, 1] > upright[:, 0])
    rows = rows[shown.all(1)]
    assert len(found) == len(rows) >= 2
    np.testing.assert_allclose(rows_of(found)[:, 4:], rows[:, 4:6], atol=1e-5)
    if task == "obb":
        np.testing.assert_allclose(
            [box.rotated.corners for box in found], ops.xywhr2xyxyxyxy(rows[:, [0, 1, 2, 3, 6]]), atol=0.5
        )
    else:
        np.testing.assert_allclose(rows_of(found)[:, :4], rows[:, :4], atol=0.5)
    if task == "seg":
        assert_masks_agree(found, ops.process_mask_native(prototypes[0][0], rows[:, 6:], rows[:, :4], size))
    if task == "pose":
        points = ops.scale_coords((160, 160), rows[:, 6:].reshape(len(rows), -1, 3), size)
        np.testing.assert_allclose([box.keypoints for box in found], points, atol=0.5)


def replay(path, outputs):
    """An engine with the inputs and metadata of the model at `path`, which always gives these outputs."""
    import onnx

    model = onnx.load(path)
    graph, make = model.graph, onnx.helper.make_node
    for part in (graph.node, graph.initializer, graph.value_info):
        del part[:]
    graph.node.append(make("ReduceMax", [graph.input[0].name], ["most"], keepdims=0))
    graph.node.append(make("Sub", ["most", "most"], ["nought"]))
    for name, array in outputs.items():
        graph.initializer.append(onnx.numpy_helper.from_array(array, f"{name}.values"))
        graph.node.append(make("Add", [f"{name}.values", "nought"], [name]))
    return ferrule.build(model, device="cpu")


@pytest.mark.parametrize("kind", ["mask", "keypoint"])
def test_torchvisions_rcnns(photograph, tmp_path, kind):
    torchvision = pytest.importorskip("torchvision")
    from torchvision.models import detection

    torch.manual_seed(0)
    backbone = torch.nn.Conv2d(3, 8, 16, 16)
    backbone.out_channels = 8
    anchors = detection.rpn.AnchorGenerator(((48, 96),), ((1.0,),))
    settings = {"min_size": 200, "rpn_anchor_generator": anchors, "box_detections_per_img": 6}
    model = (detection.MaskRCNN if kind == "mask" else detection.KeypointRCNN)(backbone, 2, **settings).eval()
    image = torchvision.transforms.functional.to_tensor(photograph)
    with torch.no_grad():
        if kind == "mask":
            model.roi_heads.mask_predictor.mask_fcn_logits.bias.data += 1
        (expected,) = model([image])
        torch.onnx.export(model, ([image],), tmp_path / "m.onnx", opset_version=17, dynamo=False)
    found = ferrule.Detector(ferrule.build(tmp_path / "m.onnx", device="cpu"), threshold=0.05)(photograph)
    np.testing.assert_allclose(rows_of(found)[:, :4], expected["boxes"], atol=0.5)
    if kind == "mask":
        assert_masks_agree(found, expected["masks"][:, 0] > 0.5)
    else:
        points = np.array([box.keypoints for box in found])
        np.testing.assert_allclose(points[..., :2], expected["keypoints"][..., :2], atol=0.5)
        np.testing.assert_allclose(points[..., 2], expected["keypoints_scores"], atol=1e-3)


def test_a_trained_detr_finds_the_objects(corpus, tmp_path):
    transformers = pytest.importorskip("transformers")
    try:
        model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()
        processor = transformers.AutoImageProcessor.from_pretrained("facebook/detr-resnet-50")
    except OSError as error:
        pytest.skip(f"facebook/detr-resnet-50 cannot be downloaded: {error}")
    names = {"input_names": ["pixel_values", "pixel_mask"], "output_names": ["logits", "pred_boxes"]}
    detector = None
    for name, label in (("chelsea", "cat"), ("coffee", "cup"), ("astronaut", "person")):
        photograph = Image.open(corpus / f"images/photos/{name}.png").convert("RGB")
        inputs = processor(photograph, size={"height": 300, "width": 448}, return_tensors="pt")
        with torch.no_grad():
            outputs = model(**inputs)
            if detector is None:
                arrays = tuple(inputs[port] for port in names["input_names"])
                torch.onnx.export(model, arrays, tmp_path / "m.onnx", dynamo=False, **names)
                engine = ferrule.build(tmp_path / "m.onnx", device="cpu", effort=0)
                detector = ferrule.Detector(engine, labels=model.config.id2label)
        found = detector(photograph)
        assert label in [box.label for box in found if box.score > 0.9]
        (expected,) = processor.post_process_object_detection(outputs, 0.5, [photograph.size[::-1]])
        assert_boxes_agree(found, expected, photograph, 5e-3)


def assert_boxes_agree(found, expected, photograph, score_error):
    order = expected["scores"].argsort(descending=True)
    boxes = expected["boxes"][order].numpy().clip(0, photograph.size * 2)
    np.testing.assert_allclose(rows_of(found)[:, :4], boxes, atol=0.5)
    np.testing.assert_allclose(rows_of(found)[:, 4], expected["scores"][order], atol=score_error)
    np.testing.assert_array_equal(rows_of(found)[:, 5], expected["labels"][order])


def test_rt_detrs_logits_are_read_as_transformers_does(photograph, model, tmp_path):
    transformers = pytest.importorskip("transformers")
    random = np.random.default_rng(0)
    outputs = {
        "logits": random.normal(-6, 2, (1, 300, 80)).astype("f"),
        "pred_boxes": random.uniform(0.1, 0.9, (1, 300, 4)).astype("f"),
    }
    ports = "(float[1, 3, 64, 64] pixel_values) => (float[1, 300, 80] logits, float[1, 300, 4] pred_boxes) {}"
    (tmp_path / "m.onnx").write_bytes(model(ports).SerializeToString())
    found = ferrule.Detector(replay(tmp_path / "m.onnx", outputs))(photograph)
    given = types.SimpleNamespace(**{name: torch.tensor(array) for name, array in outputs.items()})
    (expected,) = transformers.RTDetrImageProcessor().post_process_object_detection(given, 0.5, [photograph.size[::-1]])
    assert len(found) > 10
    assert_boxes_agree(found, expected, photograph, 1e-5)
