"""The models that zoo.py checks. PyTorch is imported only when one has to be exported."""

# ruff: noqa: PLC0415

import shutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

EXPORTERS = ("torchscript", "dynamo", "published")
GPT2_LAYERS = 6


@dataclass
class Model:
    # Gives the module and the function that calls it on the inputs.
    load: Callable
    inputs: Callable
    # The first is also the size to export at.
    sizes: tuple
    # For each input, the names of the axes that may vary.
    axes: dict
    has_real_weights: bool = True
    # The repository that has it as ONNX already.
    published: str = ""
    # The size to start decoding from.
    prompt: tuple = ()
    # Whether its outputs are lists of boxes, scores and labels.
    detects: bool = False

    def exporters(self, weights):
        if self.detects:  # torch.export stops at torchvision's branch on the number of boxes
            return EXPORTERS[:1]
        return EXPORTERS[2:] if self.published and weights == "real" else EXPORTERS[:2]


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def image_inputs(size):
    return {"pixels": noise(size[0], 3, *size[1:])}


def text_inputs(size):
    mask = np.ones(size, np.int64)
    mask[-1, -3:] = 0
    tokens = np.random.default_rng(0).integers(1000, 20000, size)
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": tokens % 2}


def decoder_inputs(size):
    batch, length, past = size
    inputs = {
        "input_ids": np.random.default_rng(0).integers(1000, 20000, (batch, length)),
        "attention_mask": np.ones((batch, past + length), np.int64),
    }
    return inputs | {f"past_{i}": noise(batch, 12, past, 64) for i in range(2 * GPT2_LAYERS)}


def hugging_face(repository, kind, call, **settings):
    """`settings` are where the published configuration differs from the architecture's default."""

    def load(is_real):
        import transformers

        architecture = getattr(transformers, kind)
        if is_real:
            return architecture.from_pretrained(repository), call
        return architecture(architecture.config_class(**settings)), call

    return load


def encode_text(model, *inputs):
    tokens, mask, types = inputs
    return model(input_ids=tokens, attention_mask=mask, token_type_ids=types).last_hidden_state


def detect(model, pixels):
    found = model(pixels)
    return found.logits, found.pred_boxes


def decode(model, tokens, mask, *past):
    from transformers import DynamicCache

    cache = DynamicCache(zip(past[::2], past[1::2], strict=True))
    for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
        layer.keys, layer.values = keys, values
    logits = model(input_ids=tokens, attention_mask=mask, past_key_values=cache, use_cache=True).logits
    return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def calibrate(model, call, side):
    """Gives batch norms the statistics of real activations, without which seeded networks fade to their biases."""
    import torch

    model.eval()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.train()
            module.momentum = 1.0
            torch.nn.init.uniform_(module.weight, 0.2, 0.6)
            torch.nn.init.uniform_(module.bias, 0.0, 0.5)
    with torch.no_grad():
        call(model, torch.randn(4, 3, side, side) * torch.linspace(0.5, 2, 4).view(4, 1, 1, 1))


def vision(name, call=lambda model, pixels: model(pixels), sizes=((2, 224, 224), (1, 160, 192)), **settings):
    def load(_):
        import torchvision

        model = torchvision.models.get_model(name, weights=None, **settings)
        calibrate(model, call, sizes[0][1])
        return model, call

    return Model(load, image_inputs, sizes, IMAGE_AXES if sizes[0][1:] != sizes[1][1:] else BATCH_AXIS, False)


def ssd_heads(model, pixels):
    heads = model.head(list(model.backbone(pixels).values()))
    return heads["bbox_regression"], heads["cls_logits"]


def load_ssd(_):
    """A seeded head scores all classes alike, so its logits are spread out until most boxes are background."""
    import torch
    import torchvision

    model = torchvision.models.get_model("ssdlite320_mobilenet_v3_large", weights=None, weights_backbone=None)
    calibrate(model, ssd_heads, 320)
    with torch.no_grad():
        spread = ssd_heads(model.eval(), torch.randn(1, 3, 320, 320))[1].std()
        for _, classifier in model.head.classification_head.module_list:
            classifier.weight *= 1.5 / spread
            classifier.bias[::91] = 10
    return model, lambda model, pixels: tuple(model(pixels)[0][key] for key in ("boxes", "scores", "labels"))


BATCH_AXIS = {"pixels": {0: "batch"}}
IMAGE_AXES = {"pixels": {0: "batch", 2: "height", 3: "width"}}
TEXT_AXES = {name: {0: "batch", 1: "length"} for name in ("input_ids", "attention_mask", "token_type_ids")}
DECODER_AXES = {"input_ids": {0: "batch", 1: "length"}, "attention_mask": {0: "batch", 1: "total"}} | {
    f"past_{i}": {0: "batch", 2: "past"} for i in range(2 * GPT2_LAYERS)
}
MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
RESNET50 = {"model_type": "resnet", "out_features": ["stage4"]}

MODELS = {
    "shufflenet_v2": vision("shufflenet_v2_x1_0"),
    "mobilenet_v3_large": vision("mobilenet_v3_large"),
    "efficientnet_b0": vision("efficientnet_b0"),
    "ssdlite320": Model(
        load_ssd,
        lambda size: {"pixels": image_inputs(size)["pixels"] / 2 + 0.5},
        ((1, 320, 320), (1, 240, 400)),
        {"pixels": {2: "height", 3: "width"}},
        has_real_weights=False,
        detects=True,
    ),
    "ssdlite320_heads": vision(
        "ssdlite320_mobilenet_v3_large", ssd_heads, ((2, 320, 320), (1, 256, 288)), weights_backbone=None
    ),
    "densenet121": vision("densenet121"),
    "convnext_tiny": vision("convnext_tiny", layer_scale=0.3),
    "swin_t": vision("swin_t", sizes=((2, 224, 224), (1, 224, 224))),
    "deeplabv3_resnet50": vision(
        "deeplabv3_resnet50", lambda model, x: model(x)["out"], ((2, 128, 128), (1, 96, 136)), weights_backbone=None
    ),
    "minilm": Model(
        hugging_face("", "BertModel", encode_text, **MINILM),
        text_inputs,
        ((2, 16), (1, 41)),
        TEXT_AXES,
        published="Xenova/all-MiniLM-L6-v2",
    ),
    "whisper_encoder": Model(
        hugging_face("openai/whisper-tiny", "WhisperModel", lambda model, x: model.encoder(x).last_hidden_state),
        lambda size: {"features": noise(*size, 80, 3000)},
        ((2,), (1,)),
        {"features": {0: "batch"}},
    ),
    "distilgpt2": Model(
        hugging_face("distilbert/distilgpt2", "GPT2LMHeadModel", decode, n_layer=GPT2_LAYERS),
        decoder_inputs,
        ((2, 5, 3), (1, 19, 0)),
        DECODER_AXES,
        prompt=(1, 4, 0),
    ),
    "bert": Model(
        hugging_face("google-bert/bert-base-uncased", "BertModel", encode_text),
        text_inputs,
        ((2, 16), (1, 41)),
        TEXT_AXES,
    ),
    "vit": Model(
        hugging_face("google/vit-base-patch16-224", "ViTForImageClassification", lambda model, x: model(x).logits),
        image_inputs,
        ((2, 224, 224), (1, 224, 224)),
        BATCH_AXIS,
    ),
    "detr": Model(
        hugging_face("facebook/detr-resnet-50", "DetrForObjectDetection", detect, backbone_config=RESNET50),
        image_inputs,
        ((2, 160, 192), (1, 256, 200)),
        IMAGE_AXES,
    ),
}


def export_module(model, exporter, is_real, path):
    import torch

    torch.manual_seed(0)
    network, call = model.load(is_real)

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = network

        def forward(self, *inputs):
            return call(self.model, *inputs)

    sample = model.inputs(model.sizes[0])
    if exporter == "dynamo":
        axes = tuple(dict.fromkeys(model.axes[name], torch.export.Dim.AUTO) for name in sample)
        settings = {"dynamo": True, "dynamic_shapes": (axes,), "external_data": False, "verbose": False}
    else:
        settings = {"dynamo": False, "dynamic_axes": model.axes, "opset_version": 17}
    arguments = tuple(map(torch.from_numpy, sample.values()))
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(Wrapper().eval(), arguments, path, input_names=list(sample), **settings)


def export(name, exporter, weights, folder):
    """The path of the ONNX file, which is made unless it is there."""
    model = MODELS[name]
    is_real = weights == "real" and model.has_real_weights
    path = folder / f"{name}.{'real' if is_real else 'seeded'}.{exporter}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        if exporter == "published":
            from huggingface_hub import hf_hub_download

            shutil.copyfile(hf_hub_download(model.published, "onnx/model.onnx"), partial)
        else:
            export_module(model, exporter, is_real, partial)
        partial.rename(path)
    return path
