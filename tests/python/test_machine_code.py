"""A race that the assembler makes shows only now and then on a GPU, but always in the machine code."""

import os

import numpy as np
import onnx
import pytest
import sass

PRODUCTS = "HGMMA.64x32x16.F32 R24, gdesc[UR8], R24, gsb0"
USE = "F2FP.F16.F32.PACK_AB R3, R39, R38"


def wait(pending):
    return f"WARPGROUP.DEPBAR.LE gsb0, 0x{pending}"


@pytest.mark.parametrize(
    ("code", "is_early"),
    [
        ([PRODUCTS, wait(0), USE], False),
        ([PRODUCTS, wait(1), USE, wait(0)], True),
        ([PRODUCTS, "HGMMA.64x8x16.F16 RZ, gdesc[URZ], RZ, !UPT, gsb0", wait(1), USE], False),
        ([PRODUCTS, "FADD R40, R23, R40", wait(0)], False),
        ([PRODUCTS, "@P0 BRA `(.L_x_1)", wait(0), ".L_x_1:", USE], True),
        ([".L_x_1:", USE, PRODUCTS, "@P0 BRA `(.L_x_1)", wait(0)], True),
    ],
)
def test_an_early_use_is_told_from_a_safe_one(code, is_early):
    listing = "\n".join(line if line.endswith(":") else f"  /*0000*/ {line} ;" for line in code)
    assert sass.early_uses(listing) == [USE] * is_early


def rounded(body, inputs, weights=None):
    """`body` makes r, which is rounded to FP16 as a mixed-precision model would, and read by one more layer."""
    tail = "h = Cast<to=10>(r) f = Cast<to=1>(h) y = MaxPool<kernel_shape=[3,1]>(f)"
    model = onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["" : 23]> g ({inputs}) => (y) {{{body} {tail}}}')
    if weights:
        values = np.random.default_rng(0).standard_normal(weights, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, "w"))
    return model


MODELS = {
    "convolution": rounded("r = Conv<pads=[1,1,0,0]>(x, w)", "float[7,64,16,2] x", (8, 64, 2, 2)),
    "product": rounded("r = Conv(x, w)", "float[4,256,14,14] x", (64, 256, 1, 1)),
    "stem": rounded("r = Conv(x, w)", "float[2,3,64,64] x", (32, 3, 3, 3)),
    "attention": rounded("r = Attention(q, k, v)", ", ".join(f"float[2,4,200,64] {name}" for name in "qkv")),
}


@pytest.mark.parametrize("name", MODELS)
def test_sums_are_used_only_once_the_tensor_cores_have_finished(ferrule, stand_in_gpu, tmp_path, name):
    onnx.save(MODELS[name], tmp_path / "model.onnx")
    words = [tmp_path / "model.onnx", "-o", tmp_path / "engine", "--device", "cuda", "--precision", "fp16"]
    ferrule("build", *words, env=os.environ | stand_in_gpu)
    uses = [sass.early_uses(listing) for _, listing in sass.listings(stand_in_gpu["FERRULE_CACHE"])]
    assert uses and not any(uses), uses


def test_a_copied_product_is_told_from_a_skipped_one():
    skipped = "@P3 IMMA.16816.S8.S8 R32, R52.ROW, R46.COL, R24 ;"
    assert sass.divided_products(skipped) == []
    assert sass.divided_products(f"{skipped} @!P3 IMMA.16816.S8.S8 R32, R52.ROW, R48.COL, R24 ;")


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_no_warp_is_divided_at_a_depthwise_product(ferrule, stand_in_gpu, tmp_path, precision):
    text = """<ir_version: 11, opset_import: ["" : 23]> g (float[1,16,112,112] x) => (y) {
        wide = Conv(x, a)  y = Conv<group=96, strides=[2,2], pads=[1,1,1,1]>(wide, b) }"""
    model, rng = onnx.parser.parse_model(text), np.random.default_rng(0)
    for name, shape in {"a": (96, 16, 1, 1), "b": (96, 1, 3, 3)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.standard_normal(shape, np.float32), name))
    onnx.save(model, tmp_path / "model.onnx")
    words = [tmp_path / "model.onnx", "--device", "cuda", "--precision", precision, "--seconds", 0.001]
    ferrule("bench", *words, env=os.environ | stand_in_gpu)
    found = [sass.divided_products(listing) for _, listing in sass.listings(stand_in_gpu["FERRULE_CACHE"], "LDSM")]
    assert found and not any(found), found
