"""Whole TensorFlow models: control flow in both its forms, Keras exports, and the Object Detection API's SSD."""

import numpy as np
import pytest
from tensorflow_graphs import assert_same, check, normal, output_flags, save, tf, trace, v1

both_forms = pytest.mark.parametrize("old", [True, False], ids=["switch_and_merge", "functions"])


def steps_of(ferrule, path, *flags):
    return ferrule.json("bench", path, "--profile", "--seconds", "0.01", "--device", "cpu", *flags)["steps"]


@both_forms
@pytest.mark.parametrize("sign", [1, -1])
def test_conditions_follow_the_data(ferrule, tmp_path, old, sign):
    def model(x):
        is_positive = tf.reduce_sum(x) > 0
        inner = lambda: tf.cond(x[0, 0] > 100, lambda: x, lambda: x * 3)  # noqa: E731
        first, second = tf.cond(is_positive, lambda: (inner(), x[:1]), lambda: (x - 1, tf.zeros([0, 3])))
        return first, second, tf.cond(is_positive, lambda: tf.exp(first), lambda: -first)

    check(ferrule, tmp_path, model, sign * np.abs(normal(2, 3)), old_control_flow=old)


@both_forms
def test_loops_carry_nest_and_fill_lists(ferrule, tmp_path, old):
    weights = normal(3, 3)

    def model(x):
        counted = tf.while_loop(lambda i, _: i < 4, lambda i, y: (i + 1, tf.tanh(y @ weights)), (0, x))
        until_large = tf.while_loop(lambda y: tf.reduce_max(y) < 50, lambda y: [y * 2], [tf.abs(x)])
        never = tf.while_loop(lambda i, _: i < 0, lambda i, y: (i + 1, y + 1), (0, x))
        scanned = tf.scan(lambda state, row: state * 0.5 + row, x, reverse=True)
        nested = tf.map_fn(lambda row: tf.map_fn(lambda v: tf.cond(v > 0, lambda: v, lambda: v * v), row), x)
        return counted, until_large, never, scanned, nested, tf.foldl(lambda total, row: total + row, x)

    check(ferrule, tmp_path, model, normal(4, 3), old_control_flow=old)


def test_a_constant_learning_phase_leaves_only_the_inference_branch(ferrule, tmp_path):
    def model(x):
        is_training = v1.placeholder_with_default(False, [], "keras_learning_phase")
        return tf.cond(is_training, lambda: x + tf.random.normal(tf.shape(x)), lambda: x * 2)

    path = check(ferrule, tmp_path, model, normal(2, 3), old_control_flow=True)
    assert [tensor["name"] for tensor in ferrule.json("inspect", path)["inputs"]] == ["x0"]


def test_dropout_keeps_the_share_it_is_given(ferrule, tmp_path):
    graph_def, _ = trace(lambda x: tf.floor(x + tf.random.uniform([100, 100])), [np.float32([1])])
    path = save(graph_def, tmp_path)
    assert (ferrule.run(path, {"x0": np.float32([1])})["y0"] == 1).all()
    assert ferrule.run(path, {"x0": np.float32([0.3])})["y0"].mean() == pytest.approx(0.3, abs=0.02)


def keras_model():
    layers = tf.keras.layers
    image = tf.keras.Input((None, 12, 3))
    x = layers.BatchNormalization()(layers.Conv2D(8, 3, 2, "same", activation="swish")(layers.Rescaling(0.5)(image)))
    x = layers.SeparableConv2D(8, 3, padding="same", dilation_rate=2, activation="hard_silu")(x)
    x = x * layers.Conv2D(8, 1, activation="sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(x))
    x = layers.Conv2DTranspose(4, 3, 2, "same")(layers.UpSampling2D()(layers.MaxPooling2D()(x)))
    x = layers.Dense(8, "gelu")(layers.Reshape((-1, 48))(x))
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
    x = layers.GRU(5)(layers.Bidirectional(layers.LSTM(4, return_sequences=True))(x))
    return tf.keras.Model(image, layers.Dense(3, "softmax")(layers.Dropout(0.5)(x)))


@pytest.fixture(scope="module")
def keras_function():
    tf.keras.utils.set_random_seed(1)
    model = keras_model()
    # The function holds its variables weakly, so the model must outlive the tests.
    yield tf.function(lambda image: model(image)).get_concrete_function(tf.TensorSpec([None, None, 12, 3]))


@both_forms
def test_a_frozen_keras_model_runs_at_any_size(ferrule, tmp_path, keras_function, old):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    frozen = convert_variables_to_constants_v2(keras_function, lower_control_flow=old)
    ferrule("build", save(frozen.graph.as_graph_def(), tmp_path), "-o", tmp_path / "model.engine", "--effort", "0")
    for image in (normal(2, 8, 12, 3), normal(1, 13, 12, 3)):
        expected = {"Identity": keras_function(tf.constant(image)).numpy()}
        got = ferrule.run(tmp_path / "model.engine", {"image": image})
        assert list(got) == ["Identity"]
        assert_same(got, expected)


# The Object Detection API's post-processing, in the manner of each of its vintages.

CLASSES, PER_CLASS, ROWS = 3, 6, 12


def pick(fields, indices):
    return [tf.gather(field, indices) for field in fields]


def area(boxes):
    y0, x0, y1, x1 = tf.split(boxes, 4, 1)
    return tf.squeeze((y1 - y0) * (x1 - x0), [1])


def clip(fields, window, least_area):
    bounds = tf.unstack(window)
    sides = [
        tf.maximum(tf.minimum(side, bounds[2 + i % 2]), bounds[i % 2])
        for i, side in enumerate(tf.split(fields[0], 4, 1))
    ]
    boxes = tf.concat(sides, 1)
    return pick([boxes, *fields[1:]], tf.reshape(tf.where(area(boxes) > least_area), [-1]))


def suppress_class(vintage, fields, window, least_area):
    if vintage == 2017:
        fields = clip(pick(fields, tf.reshape(tf.where(fields[1] > 0.3), [-1])), window, least_area)
    most = tf.minimum(PER_CLASS, tf.shape(fields[0])[0])
    shared = {"boxes": fields[0], "scores": fields[1], "max_output_size": most, "iou_threshold": 0.6}
    if vintage == 2017:
        return pick(fields, tf.raw_ops.NonMaxSuppressionV2(**shared))
    if vintage == 2018:
        kept = tf.raw_ops.NonMaxSuppressionV3(**shared, score_threshold=0.3)
    else:
        kept, scores, _ = tf.raw_ops.NonMaxSuppressionV5(**shared, score_threshold=0.3, soft_nms_sigma=0.0)
    count = tf.shape(kept)[0]
    fields = pick(fields, tf.concat([kept, tf.zeros([most - count], tf.int32)], 0))
    scores = fields[1] if vintage == 2018 else tf.concat([scores, tf.zeros([most - count])], 0)
    return [fields[0], v1.where(tf.range(most) < count, scores, -tf.ones([most])), *fields[2:]]


def suppress_image(vintage, least_area, boxes, scores, window, count, every_score):
    boxes = tf.unstack(tf.reshape(tf.slice(boxes, [0, 0, 0], [count, -1, -1]), [-1, 1, 4]), axis=1)[0]
    scores = tf.reshape(tf.slice(scores, [0, 0], [count, -1]), [-1, CLASSES])
    extras = [every_score] if vintage == 2019 else []
    per_class = []
    for label in range(CLASSES):
        own = tf.reshape(tf.slice(scores, [0, label], [-1, 1]), [-1])
        fields = suppress_class(vintage, [boxes, own, *extras], window, least_area)
        per_class.append([*fields, tf.zeros_like(fields[1]) + label])
    fields = [tf.concat(parts, 0) for parts in zip(*per_class, strict=True)]
    fields = pick(fields, tf.nn.top_k(fields[1], tf.size(fields[1])).indices)
    if vintage != 2017:
        fields = clip(fields, window, least_area)
    found = tf.minimum(ROWS, tf.reduce_sum(tf.cast(fields[1] >= 0, tf.int32)))
    padding = lambda field: [[0, ROWS - found]] + [[0, 0]] * (field.shape.rank - 1)  # noqa: E731
    return [*(tf.pad(field, padding(field)) for field in pick(fields, tf.range(found))), found]


def ssd(vintage, least_area=0.0):
    def model(image):
        resize = lambda one: tf.squeeze(v1.image.resize_bilinear(tf.expand_dims(one, 0), [16, 16]), [0])  # noqa: E731
        types = (tf.float32, tf.int32)
        x, sizes = tf.map_fn(
            lambda one: (resize(one), tf.shape(one)), tf.cast(image, tf.float32), fn_output_signature=types
        )
        head = tf.nn.conv2d(x / 128 - 1, normal(3, 3, 3, 16) / 2, 2, "SAME")
        head = tf.reshape(head, [tf.shape(x)[0], -1, 8])
        centres, halves = tf.sigmoid(head[..., :2]) * 1.6 - 0.3, tf.sigmoid(head[..., 2:4]) / 4
        boxes = tf.concat([centres - halves, centres + halves], -1)[:, :, None]
        scores = tf.sigmoid(head[..., 4:] - 3)
        windows = tf.pad(tf.cast(sizes[:, :2], tf.float32) / 24, [[0, 0], [2, 0]])
        lists = (boxes, scores[..., 1:], windows, tf.fill([tf.shape(x)[0]], 120), scores)
        types = [tf.float32] * (4 if vintage == 2019 else 3) + [tf.int32]
        return tf.map_fn(lambda each: suppress_image(vintage, least_area, *each), lists, fn_output_signature=types)

    return model


PHOTOS = np.random.default_rng(5).integers(0, 256, (2, 21, 23, 3), np.uint8)
PHOTOS[1, 4:] = 128  # It leaves rows unused.


@pytest.mark.parametrize(("vintage", "old"), [(2017, True), (2018, True), (2019, True), (2019, False)])
def test_an_ssd_of_each_vintage_has_fixed_shapes_and_no_loop(ferrule, tmp_path, vintage, old):
    path = check(ferrule, tmp_path, ssd(vintage), PHOTOS, old_control_flow=old)
    flags = ["--shape", "2x21x23x3", *output_flags(f"y{i}" for i in range(5 if vintage == 2019 else 4))]
    assert ferrule.json("inspect", path, *flags)["outputs"][0]["shape"] == [2, ROWS, 4]
    kinds = str(steps_of(ferrule, path, *flags))
    assert "MulticlassNms" in kinds
    assert "Loop" not in kinds


@pytest.mark.parametrize("least_area", [1e-9, 0.05])
def test_an_ssd_with_a_filter_of_its_own_keeps_its_loop(ferrule, tmp_path, least_area):
    path = check(ferrule, tmp_path, ssd(2018, least_area), PHOTOS, old_control_flow=True)
    assert "MulticlassNms" not in str(steps_of(ferrule, path, "--shape", "2x21x23x3", "--output", "y0"))
