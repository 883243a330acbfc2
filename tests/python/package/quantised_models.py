"""Small floating-point networks with the structures that quantisation has to follow, and data for them."""

import numpy as np
import onnx.parser


def error_of(actual, expected):
    return np.linalg.norm(actual.astype(np.float64) - expected) / np.linalg.norm(expected.astype(np.float64))


def images(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, 3, 16, 16), np.float32)


def tokens(count, seed=0, length=12):
    return np.random.default_rng(seed).standard_normal((count, length, 128), np.float32)


def parsed(text, weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> graph {text}')
    for name, array in weights.items():
        values = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def convolutional():
    """A stem, a pool, a residual block with a convolution in its shortcut, a depthwise filter and a concatenation."""
    rng = np.random.default_rng(1)
    shapes = {"a": (32, 3, 3, 3), "b": (64, 32, 3, 3), "c": (64, 64, 3, 3), "d": (64, 32, 1, 1), "e": (64, 1, 3, 3)}
    shapes |= {"f": (64, 96, 1, 1), "g": (40, 64)}
    weights = {
        f"w{name}": rng.standard_normal(shape) * (2 / np.prod(shape[1:])) ** 0.5 for name, shape in shapes.items()
    }
    weights |= {f"b{name}": rng.standard_normal(shape[0]) / 10 for name, shape in shapes.items()}
    text = """(float[N, 3, 16, 16] x) => (float[N, 40] y) {
        stem = Conv<pads=[1, 1, 1, 1]>(x, wa, ba)   stem_relu = Relu(stem)
        pooled = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(stem_relu)
        first = Conv<pads=[1, 1, 1, 1]>(pooled, wb, bb)   first_relu = Relu(first)
        second = Conv<pads=[1, 1, 1, 1]>(first_relu, wc, bc)
        shortcut = Conv(pooled, wd, bd)
        sum = Add(second, shortcut)   block = Relu(sum)
        depthwise = Conv<pads=[1, 1, 1, 1], group=64>(block, we, be)   leaky = LeakyRelu<alpha=0.1>(depthwise)
        joined = Concat<axis=1>(leaky, pooled)
        mixed = Conv(joined, wf, bf)   mean = GlobalAveragePool(mixed)   flat = Flatten(mean)
        y = Gemm<transB=1>(flat, wg, bg) }"""
    return parsed(text, weights)


def transformer(outlier=1.0):
    """One block. A few channels of its norms are `outlier` times as large, and the weights that read them as small."""
    rng = np.random.default_rng(2)
    gain = np.where(np.arange(128) % 50 == 7, outlier, 1.0)
    shapes = {"q": (128, 128), "k": (128, 128), "v": (128, 128), "o": (128, 128), "u": (128, 512), "d": (512, 128)}
    weights = {f"w{name}": rng.standard_normal(shape) / shape[0] ** 0.5 for name, shape in shapes.items()}
    weights |= {f"w{name}": weights[f"w{name}"] / gain[:, None] for name in "qkvu"}
    weights |= {"bu": rng.standard_normal(512) / 10, "gain": gain, "shift": gain / 4, "scale": np.array(128**-0.5)}
    text = """(float[N, T, 128] x) => (float[N, T, 128] y) {
        normed = LayerNormalization(x, gain, shift)
        q = MatMul(normed, wq)   k = MatMul(normed, wk)   v = MatMul(normed, wv)
        turned = Transpose<perm=[0, 2, 1]>(k)   scores = MatMul(q, turned)   scaled = Mul(scores, scale)
        shares = Softmax(scaled)   mixed = MatMul(shares, v)   attended = MatMul(mixed, wo)
        stream = Add(x, attended)   again = LayerNormalization(stream, gain, shift)
        up = MatMul(again, wu)   biased = Add(up, bu)   active = Gelu(biased)
        y = MatMul(active, wd) }"""
    return parsed(text, weights)
