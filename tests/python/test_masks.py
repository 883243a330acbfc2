"""`run --mask` paints only what is a segmentation."""

import numpy as np
import pytest
from cli_models import fixed_outputs, photo
from PIL import Image

NCHW = [1, 3, 64, 128]


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.fixture
def flags(tmp_path):
    Image.fromarray(photo(64, 128)).save(tmp_path / "photo.png")
    return "--input", tmp_path / "photo.png", "--mask", tmp_path / "mask.png"


NO_SEGMENTATIONS = {
    "a table of candidates": ({"output0": noise(1, 116, 168)}, '"output0"'),
    "a table of rows": ({"output0": noise(1, 504, 85)}, '"output0"'),
    "prototypes": ({"output0": noise(1, 116, 168), "output1": noise(1, 32, 16, 32)}, "detector"),
    "an SSD's rows": ({"rows": noise(1, 1, 100, 7)}, '"rows"'),
    "grids": ({"fine": noise(1, 24, 8, 16), "coarse": noise(1, 24, 4, 8)}, "detector"),
    "instances": ({"boxes": noise(1, 4), "masks": noise(1, 1, 64, 128)}, "detector"),
    "a larger picture": ({"y": noise(1, 3, 128, 256)}, '"y"'),
    "depth": ({"depth": 5 + noise(1, 64, 128) ** 2}, "depth map"),
    "NaN": ({"scores": np.nan * noise(1, 5, 64, 128)}, "NaN"),
}


@pytest.mark.parametrize("kind", NO_SEGMENTATIONS)
def test_other_outputs_are_refused(ferrule, flags, tmp_path, kind):
    outputs, cause = NO_SEGMENTATIONS[kind]
    assert cause in ferrule.fails("run", fixed_outputs(tmp_path / "m.onnx", NCHW, outputs), *flags)
    assert not (tmp_path / "mask.png").exists()


@pytest.mark.parametrize(("classes", "last"), [(21, True), (21, False), (150, True), (150, False), (2, True)])
def test_the_inputs_proportions_show_where_the_classes_are(ferrule, flags, tmp_path, classes, last):
    numbers = np.zeros((1, 8, 16), int)
    numbers[:, 2:, 9:] = 1
    scores = np.eye(classes, dtype="f")[numbers]
    model = fixed_outputs(tmp_path / "m.onnx", NCHW, {"y": scores if last else scores.transpose(0, 3, 1, 2)})
    ferrule("run", model, *flags)
    tinted = (np.asarray(Image.open(tmp_path / "mask.png")) != photo(64, 128)).any(axis=2)
    np.testing.assert_array_equal(tinted, np.kron(numbers[0], np.ones((8, 8))))


def test_a_class_past_the_names_is_refused(ferrule, flags, tmp_path):
    model = fixed_outputs(tmp_path / "m.onnx", NCHW, {"y": noise(1, 24, 8, 16)}, {"names": "{0: 'cat', 1: 'dog'}"})
    assert "only 2 class names" in ferrule.fails("run", model, *flags)
