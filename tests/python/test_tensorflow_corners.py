"""Corners of TensorFlow's operators, where rounding or an unusual form decides the result."""

import numpy as np
import pytest
from tensorflow_graphs import check, normal, output_flags, save, tf, trace, v1

raw = tf.raw_ops
SPECIAL = np.float32([0, -0.0, 1, -1, 0.1, 3, np.inf, -np.inf, np.nan])


def check_relative(ferrule, folder, function, *inputs, tolerance=1e-5):
    graph_def, expected = trace(function, inputs)
    feed = {f"x{index}": array for index, array in enumerate(inputs)}
    got = ferrule.run(save(graph_def, folder), feed, *output_flags(expected))
    for name, value in expected.items():
        np.testing.assert_allclose(got[name], value, rtol=tolerance, atol=1e-37, strict=True, err_msg=name)


def spread(x, weights, sizes):
    return raw.Conv2DBackpropInput(
        input_sizes=sizes, filter=weights, out_backprop=x, strides=[1, 2, 2, 1], padding="SAME"
    )


def test_a_transposed_convolution_with_only_spatial_sizes(ferrule, tmp_path):
    check(ferrule, tmp_path, lambda x: spread(x, normal(3, 3, 2, 6), [7, 10]), normal(2, 4, 5, 6))


def test_a_grouped_transposed_convolution_is_its_groups_side_by_side(ferrule, tmp_path):
    x, weights = normal(2, 4, 5, 6), normal(3, 3, 2, 6)
    with tf.Graph().as_default() as graph:
        given = v1.placeholder(tf.float32, [None, 4, 5, 6], "x")
        tf.identity(spread(given, weights, tf.stack([tf.shape(given)[0], 8, 9, 4])), "y")
    groups = [spread(x[..., part], weights[..., part], [2, 8, 9, 2]) for part in (slice(3), slice(3, 6))]
    got = ferrule.run(save(graph.as_graph_def(), tmp_path), {"x": x})["y"]
    np.testing.assert_allclose(got, np.concatenate(groups, -1), atol=1e-5)


def test_fake_quantisation_with_an_empty_range_gives_zero(ferrule, tmp_path):
    def rounded(x):
        per_channel = tf.quantization.fake_quant_with_min_max_vars_per_channel(x, [0.0, -1.0], [0.0, 2.0])
        return per_channel, tf.quantization.fake_quant_with_min_max_vars(x, 0.0, 0.0)

    check(ferrule, tmp_path, rounded, normal(5, 2))


@pytest.mark.parametrize("bias", [0, 3000])
def test_fake_quantisation_of_an_exact_product_rounds_ties_up(ferrule, tmp_path, bias):
    def trained(x):
        x = tf.quantization.fake_quant_with_min_max_vars(x, -128.0, 127.0)
        weights = tf.quantization.fake_quant_with_min_max_vars(np.float32([[0.25, 0.5], [12, 0]]), 0.0, 63.75)
        y = tf.nn.bias_add(tf.matmul(x, weights), np.float32([-bias / 2, 0]))
        return tf.quantization.fake_quant_with_min_max_vars(y, -32.0, 95.5)

    rows = np.stack([np.arange(-128, 128), np.full(256, bias / 24)], 1).astype(np.float32)
    check(ferrule, tmp_path, trained, rows, tolerance=1e-7)


def test_layers_between_fake_quantisations_run_on_integer_kernels(ferrule, tmp_path):
    per_tensor = tf.quantization.fake_quant_with_min_max_vars
    per_channel = tf.quantization.fake_quant_with_min_max_vars_per_channel

    def trained(x):
        ends = np.linspace(2, 3, 8, dtype=np.float32)
        x = tf.nn.conv2d(per_tensor(x, -3.0, 4.0), per_channel(normal(3, 3, 4, 8), -ends, ends, 8, True), 1, "SAME")
        x = per_tensor(tf.nn.relu6(tf.nn.bias_add(x, normal(8))), 0.0, 6.0)
        return tf.nn.depthwise_conv2d(x, per_tensor(normal(3, 3, 8, 1), -2.0, 3.0), [1] * 4, "SAME")

    path = check(ferrule, tmp_path, trained, normal(1, 6, 6, 4), tolerance=1e-4)
    flags = ["--shape", "1x6x6x4", "--device", "cpu", "--seconds", 0.01, "--profile"]
    assert [step["operation"] for step in ferrule.json("bench", path, *flags)["steps"]].count("QuantisedProduct") == 2


@pytest.mark.parametrize("settings", [{}, {"align_corners": True}, {"half_pixel_centers": True}], ids=str)
def test_resizing_rounds_its_positions_as_tensorflow_does(ferrule, tmp_path, settings):
    def resized(x):
        sizes = [(46, 22), (1, 3), (41, 47), (55, 82), (13, 51)]
        kinds = (raw.ResizeNearestNeighbor, raw.ResizeBicubic)
        return [kind(images=x, size=size, **settings) for kind in kinds for size in sizes]

    check(ferrule, tmp_path, resized, normal(1, 28, 26, 1))


def test_ranges_and_floors_round_in_their_own_type(ferrule, tmp_path):
    def rounded(x):
        ranges = [tf.range(0.0, x[0], 0.1), tf.range(0.0, 0.3, 0.1), tf.range(x[1], -0.2, -0.3)]
        return ranges, raw.FloorDiv(x=x, y=0.1), raw.FloorDiv(x=1.0, y=0.1), raw.FloorDiv(x=1.0, y=x)

    check(ferrule, tmp_path, rounded, np.float32([0.3, 1, 0.1, -0.7]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_small_results_keep_their_digits(ferrule, tmp_path, dtype):
    x = dtype([1e-8, -1e-8, 1e-30, 1e-3, 0.4, -0.6, 1.9, 2, 2.5, 5, 9, np.inf])
    check_relative(
        ferrule, tmp_path, lambda x: (tf.math.log1p(x), tf.math.expm1(x), tf.math.erfc(x)), x, tolerance=5e-5
    )


def test_the_angles_of_zeros_and_infinities(ferrule, tmp_path):
    check_relative(ferrule, tmp_path, tf.math.atan2, *np.meshgrid(SPECIAL, SPECIAL))


def test_shifts_by_too_much_or_too_little(ferrule, tmp_path):
    operands = np.meshgrid(np.int32([1, -7, 2**30]), np.int32([-3, 0, 5, 31, 40]))
    check(ferrule, tmp_path, lambda x, y: (raw.LeftShift(x=x, y=y), raw.RightShift(x=x, y=y)), *operands)
