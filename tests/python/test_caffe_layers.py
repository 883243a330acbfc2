"""Caffe's layers against OpenCV, and against their definitions in NumPy where OpenCV lacks them."""

import cv2
import numpy as np
import pytest
from caffe_files import layer, noise, run
from numpy.testing import assert_allclose, assert_array_equal

X = noise(2, 6, 9, 8)
POSITIVE = noise(6, low=0.5, high=2)


def run_opencv(folder, inputs):
    net = cv2.dnn.readNetFromCaffe(str(folder / "net.prototxt"), str(folder / "net.caffemodel"))
    for name, array in inputs.items():
        net.setInput(array, name)
    return net.forward()


def convolution(settings, kind="Convolution"):
    return layer(kind, f"convolution_param {{ num_output: 4 {settings} }}")


def pooling(settings):
    return layer("Pooling", f"pooling_param {{ {settings} }}")


POOLED = layer("Pooling", "pooling_param { kernel_size: 3 stride: 2 }", tops="p", name="p")
HALVES = layer("Slice", "slice_param { axis: 1 slice_point: 3 }", tops="a b", name="cut")
AGAINST_OPENCV = {
    "conv_rectangular": (
        convolution("kernel_h: 3 kernel_w: 1 pad_h: 1 pad_w: 0 stride_h: 2 stride_w: 1"),
        [(4, 6, 3, 1), (4,)],
    ),
    "conv_grouped_dilated": (
        convolution("kernel_size: 3 dilation: 2 pad: 2 group: 2 bias_term: false"),
        [(4, 3, 3, 3)],
    ),
    "deconv": (convolution("kernel_size: 4 stride: 2 pad: 1", "Deconvolution"), [(6, 4, 4, 4), (4,)]),
    "inner_product": (layer("InnerProduct", "inner_product_param { num_output: 5 }"), [(5, 432), (5,)]),
    "inner_product_axis": (layer("InnerProduct", "inner_product_param { num_output: 5 axis: 2 }"), [(5, 72), (5,)]),
    "max_rounds_up": (pooling("kernel_size: 3 stride: 2"), []),
    "max_drops_last": (pooling("kernel_size: 2 stride: 2 pad: 1"), []),
    "max_rounds_down": (pooling("kernel_size: 3 stride: 2 ceil_mode: false"), []),
    "average_padded": (pooling("pool: AVE kernel_size: 3 stride: 2 pad: 1"), []),
    "average_global": (pooling("pool: AVE global_pooling: true"), []),
    "lrn": (layer("LRN", "lrn_param { local_size: 3 alpha: 0.7 beta: 0.6 }"), []),
    "lrn_within": (layer("LRN", "lrn_param { local_size: 3 alpha: 0.7 norm_region: WITHIN_CHANNEL }"), []),
    "mvn_across": (layer("MVN", "mvn_param { across_channels: true }"), []),
    "normalize": (layer("Normalize", "norm_param { across_spatial: false channel_shared: false }"), [(6,)]),
    "normalize_sample": (layer("Normalize", "norm_param { across_spatial: true channel_shared: true }"), [(1,)]),
    "scale": (layer("Scale", "scale_param { bias_term: true }"), [(6,), (6,)]),
    "prelu": (layer("PReLU"), [(6,)]),
    "leaky": (layer("ReLU", "relu_param { negative_slope: 0.1 }"), []),
    "power": (layer("Power", "power_param { power: 1.5 scale: 0.5 shift: 2 }"), []),
    "exp": (layer("Exp", "exp_param { base: 3 scale: 0.5 shift: 1 }"), []),
    **{kind: (layer(kind), []) for kind in ["AbsVal", "BNLL", "ELU", "Sigmoid", "TanH", "Softmax", "Swish", "Flatten"]},
    "flatten_middle": (layer("Flatten", "flatten_param { axis: 1 end_axis: 2 }"), []),
    "reshape": (layer("Reshape", "reshape_param { shape { dim: 3 dim: -1 } axis: 1 num_axes: 2 }"), []),
    "permute": (layer("Permute", "permute_param { order: 0 order: 3 order: 1 order: 2 }"), []),
    "crop": (POOLED + layer("Crop", "crop_param { offset: 1 offset: 2 }", "x p"), []),
    "sum": (HALVES + layer("Eltwise", "eltwise_param { coeff: 2 coeff: -1 }", "a b"), []),
    "max": (HALVES + layer("Eltwise", "eltwise_param { operation: MAX }", "a b"), []),
    "concat": (HALVES + layer("Concat", "concat_param { axis: 2 }", "b a"), []),
    "interp": (layer("Interp", "interp_param { height: 13 width: 20 }"), []),
}


@pytest.mark.parametrize("name", AGAINST_OPENCV)
def test_layer_matches_opencv(ferrule, tmp_path, name):
    text, shapes = AGAINST_OPENCV[name]
    ours = run(ferrule, tmp_path, text, {"x": X}, {"it": [noise(*shape, seed=i) for i, shape in enumerate(shapes)]})[
        "y"
    ]
    theirs = run_opencv(tmp_path, {"x": X})
    assert ours.squeeze().shape == theirs.squeeze().shape
    assert_allclose(ours.squeeze(), theirs.squeeze(), rtol=1e-4, atol=1e-5)


def channels(vector):
    return vector[:, None, None]


def normalised(mean, variance, epsilon=1e-5):
    return (X - channels(mean)) / np.sqrt(channels(variance) + epsilon)


def pyramid_level(bins):
    kernel = [-(-side // bins) for side in X.shape[2:]]
    pads = [(k * bins - side + 1) // 2 for k, side in zip(kernel, X.shape[2:], strict=True)]
    spans = [
        [slice(max(i * k - p, 0), (i + 1) * k - p) for i in range(bins)] for k, p in zip(kernel, pads, strict=True)
    ]
    return np.stack([X[:, :, y, x].max((2, 3)) for y in spans[0] for x in spans[1]], 2).reshape(2, -1)


MEAN, SCALE, BIAS = (noise(6, seed=seed) for seed in (1, 2, 3))
AFFINE = normalised(MEAN, POSITIVE) * channels(SCALE) + channels(BIAS)
OWN = normalised(X.mean((0, 2, 3)), X.var((0, 2, 3)), 1e-9)
BEST = np.argsort(-X.reshape(2, -1))[:, :3]
WINDOWS = np.lib.stride_tricks.sliding_window_view(X, (2, 3), (2, 3))
AGAINST_NUMPY = {
    "bvlc_norm": (layer("BatchNorm"), [MEAN * 8, POSITIVE * 8, [8]], normalised(MEAN, POSITIVE)),
    "nvcaffe_16_norm": (
        layer("BatchNorm", "batch_norm_param { scale_bias: true }"),
        [MEAN, POSITIVE, [7], SCALE, BIAS],
        AFFINE,
    ),
    "nvcaffe_15_norm": (layer("BatchNorm"), [SCALE, BIAS, MEAN, POSITIVE, [7]], AFFINE),
    "segnet_norm": (
        layer("BN", "bn_param { bn_mode: INFERENCE }"),
        [SCALE, BIAS],
        X * channels(SCALE) + channels(BIAS),
    ),
    "segnet_learning_norm": (layer("BN"), [SCALE, BIAS], OWN * channels(SCALE) + channels(BIAS)),
    "bias_from_axis": (layer("Bias", "bias_param { axis: 1 num_axes: 2 }"), [noise(6, 9)], X + noise(6, 9)[..., None]),
    "scale_by_bottom": (
        layer("Reduction", "reduction_param { operation: MEAN axis: 2 }", tops="m", name="m")
        + layer("Scale", "scale_param { axis: 0 }", "x m"),
        [],
        X * X.mean((2, 3), keepdims=True),
    ),
    "transposed_product": (
        layer("InnerProduct", "inner_product_param { num_output: 5 axis: -1 transpose: true bias_term: false }"),
        [noise(8, 5)],
        X @ noise(8, 5),
    ),
    "shared_prelu": (layer("PReLU", "prelu_param { channel_shared: true }"), [[0.5]], np.where(X > 0, X, X / 2)),
    "log": (layer("Log", "log_param { base: 10 scale: 2 shift: 3 }"), [], np.log10(3 + 2 * X)),
    "threshold": (layer("Threshold", "threshold_param { threshold: 0.25 }"), [], X > 0.25),
    "clip": (layer("Clip", "clip_param { min: -0.5 max: 0.25 }"), [], X.clip(-0.5, 0.25)),
    "squares": (
        layer("Reduction", "reduction_param { operation: SUMSQ axis: 1 coeff: 2 }"),
        [],
        2 * (X * X).sum((1, 2, 3)),
    ),
    "tile": (layer("Tile", "tile_param { axis: 2 tiles: 3 }"), [], np.tile(X, (1, 1, 3, 1))),
    "shuffle": (layer("ShuffleChannel", "shuffle_channel_param { group: 2 }"), [], X[:, [0, 3, 1, 4, 2, 5]]),
    "arg_max": (layer("ArgMax", "argmax_param { axis: 1 }"), [], X.argmax(1)[:, None]),
    "arg_max_top": (
        layer("ArgMax", "argmax_param { top_k: 3 out_max_val: true }"),
        [],
        np.stack([BEST, np.take_along_axis(X.reshape(2, -1), BEST, 1)], 1)[..., None],
    ),
    "pyramid": (layer("SPP", "spp_param { pyramid_height: 2 }"), [], np.hstack([pyramid_level(1), pyramid_level(2)])),
    "im2col": (
        layer("Im2col", "convolution_param { kernel_h: 2 kernel_w: 3 }"),
        [],
        WINDOWS.transpose(0, 1, 4, 5, 2, 3).reshape(2, 36, 8, 6),
    ),
    "repeat_pixels": (layer("Upsample", "upsample_param { scale: 3 }"), [], X.repeat(3, 2).repeat(3, 3)),
    "embed": (
        layer("Threshold", tops="i", name="i") + layer("Embed", "embed_param { num_output: 3 input_dim: 2 }", "i"),
        [noise(2, 3), noise(3)],
        noise(2, 3)[(X > 0).astype(int)] + noise(3),
    ),
    "dummy": (
        layer(
            "DummyData",
            "dummy_data_param { shape { dim: 2 dim: 6 dim: 9 dim: 8 } data_filler { value: 2 } }",
            "",
            "d",
            "d",
        )
        + layer("Eltwise", bottoms="x d"),
        [],
        X + 2,
    ),
}


@pytest.mark.parametrize("name", AGAINST_NUMPY)
def test_layer_matches_its_definition(ferrule, tmp_path, name):
    text, blobs, expected = AGAINST_NUMPY[name]
    # The file declares a batch of 1, so this also shows that no layer depends on it. Two are made for their batch.
    declared = None if name in ("dummy", "segnet_learning_norm") else {"x": (1, *X.shape[1:])}
    ours = run(ferrule, tmp_path, text, {"x": X}, {"it": blobs}, declared)["y"]
    assert ours.shape == expected.shape
    assert_allclose(ours, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("kernel", "stride", "pad"), [(2, 2, 0), (3, 2, 1), (4, 3, 0)])
def test_unpooling_returns_each_maximum_to_its_first_place(ferrule, tmp_path, kernel, stride, pad):
    x = np.round(X * 3)
    text = layer(
        "Pooling", f"pooling_param {{ kernel_size: {kernel} stride: {stride} pad: {pad} }}", tops="p mask", name="p"
    )
    text += layer("Upsample", "upsample_param { upsample_h: 9 upsample_w: 8 }", "p mask")
    text += layer("Split", bottoms="mask", tops="places", name="s")
    ours = run(ferrule, tmp_path, text, {"x": x})
    expected = np.zeros_like(x)
    for n, c, i, j in np.ndindex(ours["places"].shape):
        top, left = max(i * stride - pad, 0), max(j * stride - pad, 0)
        window = x[n, c, top : i * stride - pad + kernel, left : j * stride - pad + kernel]
        y, z = np.unravel_index(window.argmax(), window.shape)
        assert ours["places"][n, c, i, j] == (top + y) * 8 + left + z
        expected[n, c, top + y, left + z] = window.max()
    assert_array_equal(ours["y"], expected)


def test_recurrent_layers_forget_where_a_sequence_starts(ferrule, tmp_path):
    inputs = {"x": noise(4, 2, 3), "go": np.array([[0, 0], [1, 1], [0, 1], [1, 1]], np.float32)}
    weights = {
        "l": [noise(20, 3), noise(20), noise(20, 5)],
        "r": [noise(5, 3), noise(5), noise(5, 5), noise(5, 5, seed=1), noise(5, seed=1)],
    }
    settings = "recurrent_param { num_output: 5 }"
    ours = run(
        ferrule,
        tmp_path,
        layer("LSTM", settings, "x go", "l", "l") + layer("RNN", settings, "x go", "r", "r"),
        inputs,
        weights,
    )
    hidden = cell = state = np.zeros((2, 5))
    for step, (x, go) in enumerate(zip(inputs["x"], inputs["go"][..., None], strict=True)):
        *gates, candidate = np.split(x @ weights["l"][0].T + weights["l"][1] + (go * hidden) @ weights["l"][2].T, 4, 1)
        admit, keep, show = (1 / (1 + np.exp(-gate)) for gate in gates)
        cell = go * keep * cell + admit * np.tanh(candidate)
        hidden = show * np.tanh(cell)
        state = np.tanh(x @ weights["r"][0].T + weights["r"][1] + (go * state) @ weights["r"][2].T)
        assert_allclose(ours["l"][step], hidden, atol=1e-5)
        assert_allclose(ours["r"][step], np.tanh(state @ weights["r"][3].T + weights["r"][4]), atol=1e-5)


PRIORS = "min_size: 20 max_size: 45 aspect_ratio: 2 aspect_ratio: 3 variance: [0.1, 0.1, 0.2, 0.2]"


@pytest.mark.parametrize("settings", ["flip: true clip: true", "flip: false clip: false step: 12 offset: 0.25"])
def test_priors_follow_an_overridden_image_size(ferrule, tmp_path, settings):
    text = layer("Pooling", "pooling_param { kernel_size: 10 stride: 10 }", tops="p", name="p")
    text += layer("PriorBox", f"prior_box_param {{ {PRIORS} {settings} }}", "p x")
    inputs = {"x": noise(1, 1, 50, 80)}
    ours = run(ferrule, tmp_path, text, inputs, declared={"x": (1, 1, 30, 30)})["y"]
    assert_allclose(ours, run_opencv(tmp_path, inputs), atol=1e-6)


@pytest.mark.parametrize("code", ["CENTER_SIZE", "CORNER"])
def test_detection_output_matches_opencv_for_each_image(ferrule, tmp_path, code):
    text = layer("PriorBox", f"prior_box_param {{ {PRIORS} clip: false }}", "x image", "priors", "priors")
    settings = "num_classes: 4 background_label_id: 0 share_location: true keep_top_k: 60 confidence_threshold: 0.3"
    nms = "nms_param { nms_threshold: 0.4 top_k: 50 }"
    text += layer(
        "DetectionOutput", f"detection_output_param {{ {settings} code_type: {code} {nms} }}", "loc conf priors"
    )
    inputs = {
        "x": noise(2, 1, 5, 5),
        "image": noise(2, 1, 100, 100),
        "loc": noise(2, 600) / 2,
        "conf": noise(2, 600, seed=1, low=0),
    }
    ours = run(ferrule, tmp_path, text, inputs)["y"]
    theirs = run_opencv(tmp_path, inputs).reshape(-1, 7)
    assert ours.shape == (2, 1, 60, 7)
    for image in range(2):
        expected = theirs[(theirs[:, 0] == image) & (theirs[:, 2] > 0)]
        assert len(expected) > 20
        assert_allclose(ours[image, 0, : len(expected)], expected[np.argsort(-expected[:, 2])], atol=1e-5)
        assert (ours[image, 0, len(expected) :, 1] == -1).all()


def test_detectnet_clusters_as_opencv_groups_rectangles(ferrule, tmp_path):
    images, height, width = 24, 12, 20
    random = np.random.default_rng(0)
    rows, columns = np.mgrid[:height, :width]
    cells = np.stack([columns, rows, columns, rows]) * 16
    corners = random.uniform(0, 200, (images, 5, 2))
    objects = np.concatenate([corners, corners + random.uniform(10, 120, (images, 5, 2))], 2)
    chosen = np.stack([each[random.integers(0, 5, (height, width))].transpose(2, 0, 1) for each in objects])
    offsets = (chosen + random.normal(0, 2, chosen.shape) - cells).astype(np.float32)
    coverage = noise(images, 2, height, width, low=0, high=0.75)
    settings = 'python_param { layer: "ClusterDetections" param_str: "320, 160, 16, 0.6, 2, 0.04, 22, 2" }'
    ours = run(
        ferrule,
        tmp_path,
        layer("Python", settings, "coverage bboxes", "c0 c1"),
        {"coverage": coverage, "bboxes": offsets},
    )
    found = 0
    for image, label in np.ndindex(images, 2):
        proposals = (offsets[image] + cells)[:, (coverage[image, label] >= 0.6) & (rows < 10)].T.astype(int)
        boxes, members = cv2.groupRectangles(proposals.tolist(), 2, 0.04)
        kept = [[*box, np.log(count)] for box, count in zip(boxes, members, strict=True) if box[3] - box[1] >= 22]
        expected = np.array(kept + [[0] * 5] * (50 - len(kept)), np.float16)
        assert_array_equal(ours[f"c{label}"][image], expected)
        found += len(kept)
    assert found > 100
