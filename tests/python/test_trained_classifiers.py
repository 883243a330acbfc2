"""Published ImageNet classifiers, from image files to their top five, against Pillow and ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from PIL import Image


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "resnet50.a1_in1k"])
def test_the_top_five_are_those_of_onnx_runtime(ferrule, corpus, tmp_path, name):
    torch, timm = pytest.importorskip("torch"), pytest.importorskip("timm")
    try:
        module = timm.create_model(f"hf_hub:timm/{name}", pretrained=True).eval()
    except OSError as error:
        pytest.skip(f"timm/{name} cannot be downloaded: {error}")
    model = tmp_path / "model.onnx"
    torch.onnx.export(module, (torch.zeros(1, 3, 224, 224),), model, input_names=["x"], dynamo=False)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    session = onnxruntime.InferenceSession(model)
    photos = sorted((corpus / "images/photos").iterdir())
    inputs = [transform(Image.open(photo).convert("RGB")).numpy() for photo in photos]
    expected = [np.argsort(-session.run(None, {"x": x[None]})[0][0])[:5].tolist() for x in inputs]

    flags = ["--resize", 235, "--filter", "bicubic", "--mean", "123.675,116.28,103.53"]
    flags += ["--scale", "1/58.395,1/57.12,1/57.375", "--save-input", tmp_path]
    lines = ferrule("run", model, "--input", *photos, *flags).stdout.splitlines()
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), inputs, atol=1e-5)
    assert [[int(line.split()[1]) for line in lines[6 * i + 1 : 6 * i + 6]] for i in range(len(photos))] == expected
