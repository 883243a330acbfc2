"""Writes small Caffe models."""

import numpy as np


def varint(number):
    head, rest = number & 0x7F, number >> 7
    return bytes([head | 0x80]) + varint(rest) if rest else bytes([head])


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def blob(array, style="data"):
    """`style` is `data`, `double`, `legacy` (four fixed axes), or the NumPy type of NVCaffe's raw_data."""
    array = np.asarray(array)
    shape = field(7, field(1, b"".join(map(varint, array.shape))))
    if style == "legacy":
        extents = (1,) * (4 - array.ndim) + array.shape
        shape = b"".join(field(index + 1, extent) for index, extent in enumerate(extents))
    if style in ("data", "legacy"):
        return shape + field(5, array.astype("<f4").tobytes())
    if style == "double":
        return shape + field(8, array.astype("<f8").tobytes())
    return shape + field(10, ["float64", "float32", "float16"].index(style)) + field(12, array.astype(style).tobytes())


def caffemodel(layers, style="data", kind="Any"):
    """`layers` maps names to lists of arrays. The legacy style also uses V1 layers."""
    content = field(1, "net")
    for name, arrays in layers.items():
        if style == "legacy":
            content += field(2, field(4, name) + field(5, 4) + b"".join(field(6, blob(a, style)) for a in arrays))
        else:
            content += field(100, field(1, name) + field(2, kind) + b"".join(field(7, blob(a, style)) for a in arrays))
    return content


def layer(kind, settings="", bottoms="x", tops="y", name="it"):
    ends = [f'bottom: "{bottom}"' for bottom in bottoms.split()] + [f'top: "{top}"' for top in tops.split()]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(ends)} {settings} }}\n'


def declare(shapes):
    lines = [
        f'input: "{name}" input_shape {{ {" ".join(f"dim: {n}" for n in shape)} }}' for name, shape in shapes.items()
    ]
    return "\n".join(lines) + "\n"


def write(folder, text, weights=None, **options):
    """Gives the arguments that name the model."""
    (folder / "net.prototxt").write_text(text)
    (folder / "net.caffemodel").write_bytes(caffemodel(weights or {"unused": []}, **options))
    return [folder / "net.prototxt", "--weights", folder / "net.caffemodel"]


def noise(*shape, seed=0, low=-1.0, high=1.0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(np.float32)


def run(ferrule, folder, layers, inputs, weights=None, declared=None, **options):
    text = declare(declared or {name: array.shape for name, array in inputs.items()}) + layers
    model, *flags = write(folder, text, weights, **options)
    return ferrule.run(model, inputs, *flags, "--effort", 0, "--device", "cpu")
