"""Heads that the GPU does not decode still have their preparation joined to the network, where one plan can run it."""

import ferrule
import numpy as np
import pytest
from onnx import helper
from test_detector import PHOTO, assert_alike, engine_on

pytestmark = pytest.mark.parametrize("device", ["cpu", "cuda"])
RANDOM = np.random.default_rng(0)
QUERIES = 12


def compare(engine, images, **options):
    on_host = ferrule.Detector(engine, on_device=False, batch=1, **options)
    results = ferrule.Detector(engine, batch=4, **options)(images)
    for found, image in zip(results, images, strict=True):
        assert_alike(found, on_host(image), atol=1e-2)
    return results, on_host


def shaded(width, height, shade):
    return np.array(PHOTO.resize((width, height))) // 2 + np.uint8(shade)


def test_batches_and_sizes_take_turns_with_a_mask_input(model, device):
    text = f"""(float[N, 3, H, W] x, int64[N, H, W] pixel_mask)
    => (float[N, {QUERIES}, 3] logits, float[N, {QUERIES}, 4] boxes) {{
        valid = Cast<to = 1>(pixel_mask)
        plane = Unsqueeze(valid, one)
        seen = Mul(x, plane)
        means = GlobalAveragePool(seen)
        colour = Reshape(means, row)
        logits = Add(colour, biases)
        level = ReduceMean<keepdims = 1>(colour, two)
        moved = Add(level, places)
        boxes = Sigmoid(moved)
    }}"""
    constants = {"biases": RANDOM.normal(size=(QUERIES, 3)), "places": RANDOM.normal(size=(QUERIES, 4))}
    axes = {"one": np.int64([1]), "two": np.int64([2]), "row": np.int64([0, 1, 3])}
    engine = engine_on(device, model(text, **{name: array.astype("f") for name, array in constants.items()}, **axes))
    widths = [40] + [60] * 7 + [40] * 5 + [44, 48, 52, 56, 60, 60, 40]
    images = [shaded(width, 32, 5 * index) for index, width in enumerate(widths)]
    compare(engine, images, labels=["a", "b"], threshold=0.01, resize="32..80")


def test_prototypes_stay_on_the_gpu_for_a_head_that_has_chosen_its_boxes(model, device):
    corners = RANDOM.uniform(2, 14, (QUERIES, 4)) + (0, 0, 16, 16)
    rows = np.hstack([corners, np.linspace(0.9, 0.3, QUERIES)[:, None], np.zeros((QUERIES, 1))])
    rows = np.hstack([rows, RANDOM.normal(size=(QUERIES, 3))]).astype("f")
    text = f"""(float[N, 3, 32, 32] x) => (float[N, {QUERIES}, 9] table, float[N, 3, 8, 8] prototypes) {{
        prototypes = MaxPool<kernel_shape = [4, 4], strides = [4, 4]>(x)
        most = ReduceMax(x, axes)
        flat = Reshape(most, row)
        nought = Sub(flat, flat)
        table = Add(rows, nought)
    }}"""
    made = model(text, rows=rows, axes=np.int64([1, 2, 3]), row=np.int64([0, 1, 1]))
    helper.set_model_props(made, {"task": "segment", "end2end": "True"})
    images = [shaded(70, 60, 20 * index) for index in range(3)]
    results, on_host = compare(engine_on(device, made), images, mean=110)
    for found, image in zip(results, images, strict=True):
        masks = np.array([box.mask for box in found])
        assert masks.any() and np.mean(masks != [box.mask for box in on_host(image)]) < 1e-3


def test_a_network_whose_shapes_depend_on_data_runs_apart(model, device):
    text = """(float[1, 3, 32, 32] x) => (float[K, 4] boxes, float[K] scores, int64[K] labels) {
        level = ReduceMean<keepdims = 0>(x)
        all_scores = Mul(level, weights)
        is_kept = Greater(all_scores, least)
        boxes = Compress<axis = 0>(corners, is_kept)
        scores = Compress<axis = 0>(all_scores, is_kept)
        labels = Compress<axis = 0>(classes, is_kept)
    }"""
    corners = (RANDOM.uniform(2, 14, (QUERIES, 4)) + (0, 0, 16, 16)).astype("f")
    constants = {"weights": np.linspace(1, 0.1, QUERIES, dtype="f"), "classes": np.arange(QUERIES)}
    engine = engine_on(device, model(text, corners=corners, least=np.float32(0.1), **constants))
    compare(engine, [shaded(50, 40, shade) for shade in (60, 120)], threshold=0.05)
