"""UFF files, written from TensorFlow graphs as TensorRT's converter wrote them, against TensorFlow."""

import struct

import numpy as np
import pytest
from tensorflow_graphs import assert_same, normal, tf, trace, v1

TYPES = {tf.float32.as_datatype_enum: 0x20020, tf.int32.as_datatype_enum: 0x10020, tf.int64.as_datatype_enum: 0x10040}
ONWARDS = 2**31 - 1
ORDERS = {"N+C": [0, 2, ONWARDS, 1], "NC+": [0, 1, 2, ONWARDS], "+CK": [2, ONWARDS, 1, 0], "+KC": [2, ONWARDS, 0, 1]}
ORDERS |= {"NC": [0, 1], "CK": [1, 0], "KC": [0, 1]}
FUNCTIONS = {"Binary": {"BiasAdd": "add", "Sub": "sub", "Mul": "mul", "RealDiv": "div", "Minimum": "min"}}
FUNCTIONS["Unary"] = {"Exp": "exp", "Square": "square", "Neg": "neg"}
FUNCTIONS["Activation"] = {"Relu": "relu", "Relu6": "relu6", "Sigmoid": "sigmoid", "Softsign": "softsign"}


def varint(value):
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number * 8) + varint(value)
    if isinstance(value, float):
        return varint(number * 8 + 1) + struct.pack("<d", value)
    value = value.encode() if isinstance(value, str) else value
    return varint(number * 8 + 2) + varint(len(value)) + value


def integers(values):
    return field(1, b"".join(map(varint, values)))


def data(value):
    """Bytes are a Data message already."""
    if isinstance(value, list):
        return field(8, integers(value))
    return value if isinstance(value, bytes) else field({bool: 5, int: 7, float: 3, str: 1}[type(value)], value)


def orders(*names):
    return field(104, b"".join(field(1, field(1, field(1, -1) + field(2, integers(ORDERS[name])))) for name in names))


def attribute(value):
    kind = value.WhichOneof("value")
    if kind == "type":
        return field(101, TYPES.get(value.type, 0))
    return {"s": value.s.decode(), "i": value.i, "f": value.f, "b": value.b, "list": list(value.list.i)}[kind]


def convert(node, constants):
    """The operation, inputs and fields of a node."""
    op, inputs = node.op, list(node.input)
    attrs = {key: attribute(value) for key, value in node.attr.items() if key not in ("shape", "value")}
    window = {"strides": attrs.get("strides", [])[1:3]} | (
        {"implicit_padding": "same"} if attrs.get("padding") == "SAME" else {}
    )
    last = constants[inputs[-1]].tolist() if inputs and inputs[-1] in constants else None
    for family, functions in FUNCTIONS.items():
        if op in functions:
            return family, inputs, {"func": functions[op]}
    if op in ("Conv2D", "DepthwiseConv2dNative"):
        groups = 1 if op == "Conv2D" else constants[inputs[1]].shape[2]
        return "Conv", inputs, window | {"inputs_orders": orders("N+C", "+CK"), "number_groups": groups}
    if op == "Conv2DBackpropInput":
        return "ConvTranspose", inputs[::-1], window | {"inputs_orders": orders("N+C", "+KC")}
    if op in ("MaxPool", "AvgPool"):
        return (
            "Pool",
            inputs,
            window | {"func": op[:3].lower(), "kernel": attrs["ksize"][1:3], "inputs_orders": orders("N+C")},
        )
    if op == "MatMul":
        return "FullyConnected", inputs, {"inputs_orders": orders("NC", "KC" if attrs["transpose_b"] else "CK")}
    if op == "LRN":
        settings = {"window_size": attrs["depth_radius"], "k": attrs["bias"], "inputs_orders": orders("NC+")}
        return op, inputs, attrs | settings
    by_last_input = {"ConcatV2": ("Concat", "axis"), "Transpose": (op, "permutation"), "ExpandDims": (op, "axis")}
    if op in by_last_input:
        return by_last_input[op][0], inputs[:-1], {by_last_input[op][1]: last}
    if op == "Mean":
        return "Reduce", inputs[:1], {"func": "mean", "axes": last, "keepdims": attrs["keep_dims"]}
    if op == "Softmax":
        return op, inputs, {"axis": 0, "inputs_orders": orders("N+C")}
    if op in ("Identity", "LeakyRelu", "Pack", "Pad", "Reshape", "Shape", "StridedSlice"):
        return op.replace("Pack", "Stack"), inputs, attrs
    return f"_{op}", inputs, attrs


def write_uff(path, graph_def, marked, input_shape):
    constants = {node.name: tf.make_ndarray(node.attr["value"].tensor) for node in graph_def.node if node.op == "Const"}
    nodes = []
    for node in reversed(graph_def.node):
        dtype = field(101, TYPES.get(node.attr["dtype"].type, 0)) if "dtype" in node.attr else None
        if node.op == "Placeholder":
            nodes.append((node.name, "Input", [], {"dtype": dtype, "shape": input_shape}))
        elif node.op == "Const":
            fields = {
                "dtype": dtype,
                "shape": list(constants[node.name].shape),
                "values": field(100, f"weights_{node.name}"),
            }
            nodes.append((node.name, "Const", [], fields))
        else:
            nodes.append((node.name, *convert(node, constants)))
    nodes += [(f"MarkOutput_{index}", "MarkOutput", [name], {}) for index, name in enumerate(marked)]
    graph = field(1, "main")
    for name, operation, inputs, fields in nodes:
        entries = b"".join(field(4, field(1, key) + field(2, data(value))) for key, value in fields.items())
        sources = b"".join(field(2, source.replace(":", "_")) for source in inputs)
        graph += field(2, field(1, name) + sources + field(3, operation) + entries)
    blobs = (
        field(5, field(1, f"weights_{name}") + field(2, field(9, array.tobytes()))) for name, array in constants.items()
    )
    path.write_bytes(field(1, 1) + field(2, 1) + field(3, field(1, "custom")) + field(4, graph) + b"".join(blobs))
    return path


def yolo(image):
    def block(x, channels, stride):
        x = tf.nn.conv2d(x, normal(3, 3, x.shape[-1], channels) / 4, stride, "SAME")
        scale, offset, mean = (normal(channels, seed=seed) for seed in range(3))
        return tf.nn.leaky_relu(v1.nn.fused_batch_norm(x, scale, offset, mean, 1 + mean**2, is_training=False)[0], 0.1)

    def decode(x):
        size = tf.shape(x)
        head = tf.reshape(
            tf.nn.conv2d(x, normal(1, 1, x.shape[-1], 16) / 4, 1, "SAME"), [size[0], size[1], size[2], 2, 8]
        )
        rows = tf.tile(tf.reshape(tf.range(size[1]), [-1, 1, 1, 1]), [1, size[2], 1, 1])
        columns = tf.tile(tf.reshape(tf.range(size[2]), [1, -1, 1, 1]), [size[1], 1, 1, 1])
        cells = tf.cast(tf.concat([rows, columns], -1), tf.float32)
        centres = (tf.sigmoid(head[..., :2]) + cells) / tf.cast(size[1:3], tf.float32)
        halves = tf.exp(head[..., 2:4]) * [[0.1, 0.05], [0.05, 0.15]]
        boxes = tf.reshape(tf.concat([centres - halves, centres + halves], -1), [size[0], -1, 1, 4])
        return boxes, tf.reshape(tf.sigmoid(head[..., 4:5]) * tf.sigmoid(head[..., 5:]), [size[0], -1, 3])

    fine = block(block(image, 6, 2), 8, 2)
    coarse = block(fine, 8, 2)
    merged = tf.concat([v1.image.resize_nearest_neighbor(coarse, tf.shape(fine)[1:3]), fine], -1)
    boxes, scores = (tf.concat(parts, 1) for parts in zip(decode(coarse), decode(merged), strict=True))
    return list(tf.image.combined_non_max_suppression(boxes, scores, 10, 25, 0.45, 0.3, name="nms"))


@pytest.mark.parametrize("declared", [[-1, -1, -1, 3], [-1, 3, -1, -1], []], ids=["nhwc", "nchw", "unstated"])
def test_a_yolo_with_custom_operators_gives_four_outputs_at_any_size(ferrule, tmp_path, declared):
    engine = tmp_path / "yolo.engine"
    for image in (normal(2, 32, 48, 3), normal(1, 40, 24, 3)):
        graph_def, expected = trace(yolo, [image])
        if not engine.exists():
            model = write_uff(tmp_path / "yolo.uff", graph_def, ["nms/CombinedNonMaxSuppression"], declared)
            assert b"_Cast" in model.read_bytes()
            ferrule("build", model, "-o", engine, "--effort", "0")
        got = ferrule.run(engine, {"x0": image.transpose(0, 3, 1, 2) if declared[1:2] == [3] else image})
        assert expected["y3"].min() > 5
        assert_same({f"y{index}": got[name] for index, name in enumerate(sorted(got))}, expected)


def classifier(x):
    x = tf.nn.relu6(tf.nn.bias_add(tf.nn.conv2d(x, normal(3, 3, 3, 4), 1, "VALID"), normal(4)))
    x = tf.nn.local_response_normalization(
        tf.nn.depthwise_conv2d(x, normal(3, 3, 4, 2), [1, 2, 2, 1], "SAME"), 2, 1, 0.1, 0.5
    )
    x = tf.nn.conv2d_transpose(x, normal(3, 3, 5, 8), [tf.shape(x)[0], 8, 8, 5], 2, "SAME")
    x = tf.nn.avg_pool2d(
        tf.nn.max_pool2d(tf.pad(-tf.square(x), [[0, 0], [1, 0], [0, 1], [0, 0]]), 2, 1, "VALID"), 3, 2, "SAME"
    )
    first, second = tf.split(tf.minimum(tf.nn.softsign(x), -0.1), 2, 1)
    x = tf.reduce_mean(tf.transpose(first - second, [0, 3, 1, 2]), [2, 3])
    return tf.expand_dims(tf.nn.softmax(tf.matmul(x, normal(7, 5), transpose_b=True)), 1)


def test_uffs_own_operators_keep_tensorflows_meaning(ferrule, tmp_path):
    image = normal(2, 10, 10, 3)
    graph_def, expected = trace(classifier, [image])
    model = write_uff(tmp_path / "model.uff", graph_def, ["y0"], [])
    assert_same(ferrule.run(model, {"x0": image}), expected)
    assert_same(ferrule.run(model, {"x0": image.transpose(0, 3, 1, 2)}), expected)


def test_readers_that_have_lost_their_output_indices_draw_a_warning(ferrule, tmp_path):
    graph_def, _ = trace(lambda x: tf.subtract(*tf.split(x, 2, 1)), [normal(1, 4)])
    assert "first" not in ferrule("inspect", write_uff(tmp_path / "model.uff", graph_def, ["y0"], [1, 4])).stderr
    next(node for node in graph_def.node if node.op == "Sub").input[1] = "split"
    assert "first" in ferrule("inspect", write_uff(tmp_path / "model.uff", graph_def, ["y0"], [1, 4])).stderr


def test_a_graph_frozen_for_one_image_takes_a_batch(ferrule, tmp_path):
    graph_def, _ = trace(lambda x: tf.reshape(x, [1, -1]), [normal(1, 2, 3)])
    model = write_uff(tmp_path / "model.uff", graph_def, ["y0"], [1, 2, 3])
    batch = normal(4, 2, 3)
    np.testing.assert_array_equal(ferrule.run(model, {"x0": batch})["y0"], batch.reshape(4, 6))
