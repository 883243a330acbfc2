"""Small models for the tests of the TensorRT layer."""

import numpy as np
import onnx
from caffe_files import declare, layer, noise, write

IMAGES = noise(3, 2, 6, 6)
KERNEL, BIAS, DENSE = noise(4, 2, 3, 3), noise(4), noise(5, 36) / 4


def probabilities(images, factor=1):
    """A padded convolution, 2x2 max pooling, a product with `factor`, a dense layer and a softmax."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(images, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    features = np.einsum("nchwij,kcij->nkhw", windows, KERNEL) + BIAS[:, None, None]
    powers = np.exp(factor * features.reshape(-1, 4, 3, 2, 3, 2).max((3, 5)).reshape(-1, 36) @ DENSE.T)
    return powers / powers.sum(1, keepdims=True)


def write_caffe(folder):
    text = declare({"data": (64, 2, 6, 6)})
    text += layer("Convolution", "convolution_param { num_output: 4 kernel_size: 3 pad: 1 }", "data", "c", "conv")
    text += layer("Pooling", "pooling_param { kernel_size: 2 stride: 2 }", "c", "p", "pool")
    text += layer("InnerProduct", "inner_product_param { num_output: 5 bias_term: false }", "p", "d", "dense")
    text += layer("Softmax", "", "d", "prob", "softmax")
    deploy, _, weights = write(folder, text, {"conv": [KERNEL, BIAS], "dense": [DENSE]})
    return deploy, weights


def write_onnx(path, nodes, shape, outputs=("y",), dtype=onnx.TensorProto.FLOAT):
    """The model's input is `x`."""
    inputs = [onnx.helper.make_tensor_value_info("x", dtype, shape)]
    graph = onnx.helper.make_graph(nodes, "net", inputs, list(map(onnx.helper.make_empty_tensor_value_info, outputs)))
    onnx.save(onnx.helper.make_model(graph), path)
    return path


def write_doubler(folder, shape=(1, 3), **options):
    return write_onnx(folder / "net.onnx", [onnx.helper.make_node("Add", ["x", "x"], ["y"])], shape, **options)
