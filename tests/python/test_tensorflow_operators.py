"""TensorFlow's operators, one family a test, against TensorFlow."""

import numpy as np
import pytest
from tensorflow_graphs import check, normal, tf, v1

raw = tf.raw_ops
IMAGES = normal(2, 9, 8, 4)


def unary(x):
    small, positive = tf.tanh(x) * 0.9, tf.abs(x) + 1.1
    anywhere = "Abs Asinh Atan Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor IsFinite IsInf IsNan Neg Relu Rint Round Selu"
    anywhere += " Sigmoid Sign Sin Sinh Softplus Softsign Square Tanh"
    groups = ((anywhere, x), ("Acos Asin Atanh Tan", small), ("Acosh Inv Log Log1p Reciprocal Rsqrt Sqrt", positive))
    graph = v1.get_default_graph()
    results = [graph.create_op(op, [operand]).outputs[0] for ops, operand in groups for op in ops.split()]
    return [*results, tf.nn.relu6(x * 5), tf.nn.leaky_relu(x, 0.3), tf.cast(x * 3, tf.int32), tf.cast(x, tf.bool)]


def binary(x):
    y, holes = tf.constant(normal(4)), tf.constant([0.0, 2.0, 0.0, -1.0])
    whole, divisor = tf.cast(x * 9, tf.int32), tf.constant([2, -3, 5, 1])
    floats = "Add AddV2 Equal FloorDiv FloorMod Greater GreaterEqual Less LessEqual Maximum Minimum Mod Mul NotEqual"
    floats += " RealDiv SquaredDifference Sub"
    integers = "BitwiseAnd BitwiseOr BitwiseXor Div FloorDiv FloorMod TruncateMod"
    return [
        [getattr(raw, op)(x=x, y=y) for op in floats.split()],
        [getattr(raw, op)(x=whole, y=divisor) for op in integers.split()],
        [raw.DivNoNan(x=x, y=holes), raw.MulNoNan(x=x, y=holes), raw.Xdivy(x=holes, y=x), tf.abs(x) ** y],
        [tf.add_n([x, x, x * x]), raw.ClipByValue(t=x, clip_value_min=-0.5, clip_value_max=0.25)],
        [(x > 0) & ~(x > 1) | (x < -1), tf.where(x > 0, x, y), v1.where(x[:, 0, 0, 0] > 0, x, -x)],
        [raw.Invert(x=whole), raw.LeftShift(x=whole, y=2), raw.RightShift(x=whole, y=1)],
        tf.quantization.fake_quant_with_min_max_args(x, -1.1, 2.3, 5),
        tf.quantization.fake_quant_with_min_max_vars(x, -0.7, 1.9, 8, narrow_range=True),
    ]


def reductions(x):
    kinds = (tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min, tf.reduce_prod)
    return [
        [[kind(x, [1, 2], keepdims=True), kind(x, -1)] for kind in kinds],
        [tf.reduce_any(x > 1, 1), tf.reduce_all(x > -1, 2), tf.reduce_max(x)],
        [
            tf.argmax(x, 3),
            tf.argmin(x, 1, tf.int32),
            tf.cumsum(x, 1, exclusive=True),
            tf.math.cumprod(x, -1, reverse=True),
        ],
        [tf.nn.softmax(x), tf.nn.log_softmax(x), tf.nn.top_k(x, 3)],
    ]


def products(x):
    matrix = tf.reshape(x, [-1, 4])
    return [
        [tf.matmul(matrix, normal(4, 5)), tf.matmul(matrix, normal(5, 4), transpose_b=True)],
        [
            tf.matmul(matrix, matrix, transpose_a=True),
            tf.matmul(x, x, adjoint_b=True),
            tf.tensordot(x, normal(4, 3), 1),
        ],
        [tf.einsum("nhwc,cde->nhwde", x, normal(4, 2, 3)), tf.einsum("...qc,...kc->...qk", x, x)],
    ]


def slices(x):
    width = tf.shape(x)[2]
    chosen = tf.argmax(x[0, 0, 0], output_type=tf.int32)
    return [
        [x[1], x[:, -1], x[..., 1:3], x[:, ::-1, 5:1:-2], x[:, None, 2, ..., None], x[..., None, ::2], x[:, :-2, 3:]],
        [x[:, width - 5 : width, width // 2], x[0, ..., chosen], x[::-1, -1, None, 1]],
        [tf.slice(x, [0, 1, 2, 0], [-1, 3, width - 3, 2]), tf.reverse(x, [1, -1])],
        [tf.split(x, 2, 3), tf.split(x, [2, -1, 3], 1), tf.unstack(x, axis=-1)],
    ]


def shapes(x):
    return [
        [tf.shape(x), tf.shape(x, tf.int64), tf.size(x), raw.Rank(input=x), tf.shape_n([x, x[0]])],
        [tf.reshape(x, [tf.shape(x)[0], -1]), tf.expand_dims(x, -2), tf.squeeze(x[:1, :, :1]), tf.squeeze(x[:1], [0])],
        [tf.transpose(x, [0, 3, 1, 2]), tf.concat([x, -x], -2), raw.Concat(concat_dim=1, values=[x, x])],
        [
            tf.stack([x, -x], -1),
            tf.tile(x, [1, 2, tf.shape(x)[0], 3]),
            tf.fill(tf.shape(x)[1:], 2.5),
            tf.ones([70, 80]),
        ],
        [raw.ZerosLike(x=x), raw.OnesLike(x=x), tf.broadcast_to(x[:, :1], tf.shape(x))],
        [tf.broadcast_dynamic_shape(tf.shape(x), [3, 1, 1, 1, 1]), tf.range(1, tf.shape(x)[1], 3)],
        [raw.LinSpace(start=-1.0, stop=2.0, num=tf.shape(x)[1]), tf.math.invert_permutation([2, 0, 1])],
        [tf.pad(x, [[0, 0], [1, 2], [3, 0], [0, 1]], mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")],
        tf.pad(x, [[0, 0], [0, tf.shape(x)[0]], [1, 1], [0, 0]], constant_values=3.0),
    ]


def blocks(x):
    spread = tf.space_to_batch(x, [2, 3], [[1, 0], [0, 1]])
    return [
        [tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(x[:, 1:], 2), spread],
        tf.batch_to_space(spread * 2, [2, 3], [[0, 1], [2, 0]]),
        tf.image.extract_patches(x, [1, 2, 3, 1], [1, 2, 2, 1], [1, 1, 1, 1], "VALID"),
        tf.image.extract_patches(x, [1, 3, 2, 1], [1, 2, 1, 1], [1, 1, 2, 1], "SAME"),
    ]


def indexing(x):
    best = tf.argmax(x[:, :3, 0], -1)
    return [
        [tf.gather(x, [[2, 0], [1, 1]], axis=2), tf.gather(x, best, axis=1, batch_dims=1)],
        [tf.gather(x, best, axis=2, batch_dims=1), tf.gather_nd(x, [[0, 1], [1, 8]]), tf.one_hot(best, 5, axis=1)],
        [tf.where(x > 1.5), tf.boolean_mask(x, x[..., 0] > 0), tf.linalg.band_part(x, 1, -1)],
        [tf.scatter_nd([[1], [3], [1]], x[0, :3, 0], [5, 4]), tf.tensor_scatter_nd_update(x, [[1, 2]], x[:1, 0])],
    ]


def convolutions(x):
    results = []
    for padding in ("SAME", "VALID"):
        results += [
            tf.nn.conv2d(x, normal(3, 2, 4, 5), [2, 1], padding),
            tf.nn.conv2d(x, normal(3, 3, 4, 5), 1, padding, dilations=2),
            tf.nn.conv1d(x[:, 0], normal(3, 4, 2), 2, padding),
            tf.nn.conv3d(x[None], normal(2, 3, 3, 4, 2), [1, 1, 2, 2, 1], padding),
            tf.nn.depthwise_conv2d(x, normal(3, 3, 4, 2), [1, 2, 2, 1], padding),
            tf.nn.depthwise_conv2d(x, normal(3, 3, 4, 1), [1, 1, 1, 1], padding, dilations=[2, 3]),
            tf.nn.atrous_conv2d(tf.ensure_shape(x, IMAGES.shape), normal(3, 3, 4, 2), 2, padding),
            tf.nn.max_pool2d(x, 3, 2, padding),
            tf.nn.avg_pool2d(x, [2, 3], 2, padding),
            tf.nn.avg_pool3d(x[None], 2, 2, padding),
            raw.MaxPoolV2(input=x, ksize=[1, 2, 2, 1], strides=[1, 1, 2, 1], padding=padding),
        ]
    explicit = [[0, 0], [2, 0], [1, 1], [0, 0]]
    for kernel, padding, height, width in ((3, "SAME", 18, 15), (1, "SAME", 18, 16), (3, "VALID", 20, 17)):
        results.append(tf.nn.conv2d_transpose(x, normal(kernel, kernel, 3, 4), [2, height, width, 3], 2, padding))
    results.append(tf.nn.conv2d_transpose(x, normal(3, 3, 3, 4), [2, 18, 15, 3], 2, explicit))
    return [*results, tf.nn.conv2d(x, normal(3, 3, 4, 2), 2, explicit), tf.nn.conv2d(x, normal(3, 3, 2, 6), 1, "SAME")]


def normalisations(x):
    scale, offset, mean, variance = normal(4), normal(4, seed=1), normal(4, seed=2), normal(4, seed=3) ** 2
    return [
        v1.nn.fused_batch_norm(x, scale, offset, mean, variance, 1e-3, is_training=False)[0],
        v1.nn.fused_batch_norm(x, scale, offset, epsilon=1e-3)[0],
        v1.nn.fused_batch_norm(tf.transpose(x, [0, 3, 1, 2]), scale, offset, data_format="NCHW")[0],
        tf.nn.bias_add(tf.transpose(x, [0, 3, 1, 2]), offset, "NCHW"),
        tf.nn.local_response_normalization(x, 1, 2.0, 0.3, 0.75),
    ]


def resizes(x):
    boxes = [[0.1, 0.2, 0.9, 0.7], [-0.2, 0.5, 0.6, 1.3], [0.8, 0.9, 0.1, 0.0]]
    results = [
        tf.image.crop_and_resize(x, boxes, [1, 0, 1], size, method, extrapolation_value=7)
        for size, method in (([3, 4], "bilinear"), ([1, 5], "bilinear"), ([4, 3], "nearest"))
    ]
    for resize in (raw.ResizeBilinear, raw.ResizeNearestNeighbor):
        for mode in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
            results += [resize(images=x, size=size, **mode) for size in ([14, 5], tf.shape(x)[1:3] * 2)]
    results += [raw.ResizeBicubic(images=x, size=[18, 32], half_pixel_centers=centred) for centred in (False, True)]
    return results


def suppression(x):
    corners = tf.reshape(tf.sigmoid(x), [2, -1, 4])
    boxes = tf.concat([corners[..., :2], corners[..., :2] + corners[..., 2:]], -1)
    scores = tf.sigmoid(tf.reshape(x, [2, -1, 4])[:, ::-1, :3])
    one = {"boxes": boxes[0], "scores": scores[0, :, 0], "max_output_size": 30, "iou_threshold": 0.4}
    return [
        [
            raw.NonMaxSuppression(**one),
            raw.NonMaxSuppressionV2(**one),
            raw.NonMaxSuppressionV3(**one, score_threshold=0.6),
        ],
        raw.NonMaxSuppressionV4(**one, score_threshold=0.6, pad_to_max_output_size=True),
        raw.NonMaxSuppressionV5(**one, score_threshold=0.6, soft_nms_sigma=0.0),
        tf.image.combined_non_max_suppression(boxes[:, :, None], scores, 5, 20, 0.4, 0.7),
        tf.image.combined_non_max_suppression(boxes[:, :, None], scores, 4, 20, 0.4, 0.1, True, False),
    ]


def optimised(x):
    """What TensorFlow's tools for deployment leave, and some rarer operators."""
    stored = tf.constant(np.arange(0, 256, 17, np.uint8), tf.quint8)
    shared = {
        "input": x[:1],  # TensorFlow's kernels repeat the first image of a batch.
        "paddings": [[0, 0], [1, 2], [2, 0], [0, 0]],
        "filter": normal(3, 3, 4, 2),
        "padding": "VALID",
    }
    return [
        [tf.quantization.dequantize(stored, -0.3, 1.1, mode) for mode in ("MIN_FIRST", "MIN_COMBINED")],
        raw.FusedPadConv2D(**shared, mode="REFLECT", strides=[1, 2, 2, 1]),
        raw.FusedResizeAndPadConv2D(**shared, size=[11, 12], mode="SYMMETRIC", strides=[1, 1, 1, 1]),
        [tf.nn.max_pool_with_argmax(x, 3, 2, "SAME", include_batch_in_index=whole) for whole in (False, True)],
        [tf.reverse_sequence(x, [3, 8], 2, 0), tf.reverse_sequence(x, [0, 1, 2, 2], 0, 3), tf.atan2(x, x[::-1])],
    ]


FAMILIES = [unary, binary, reductions, products, slices, shapes, blocks, indexing]
FAMILIES += [convolutions, normalisations, resizes, suppression, optimised]


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_operators_agree_with_tensorflow(ferrule, tmp_path, family):
    check(ferrule, tmp_path, family, IMAGES, tolerance=2e-5)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int8, np.uint8, np.int64, np.bool_])
def test_constants_of_each_type_are_read_whole_or_repeated(ferrule, tmp_path, dtype):
    def constants(x):
        values = np.array([1, 0, 3, 1, 0, 1]).astype(dtype)
        return x, tf.constant(values), v1.constant(values[:3].tolist(), dtype, [2, 5000]), tf.constant(values[2])

    check(ferrule, tmp_path, constants, normal(1))
