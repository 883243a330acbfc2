"""The architecture sweep's networks: published designs, as their libraries build them, with seeded weights."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

PHOTOGRAPH = (3, 224, 224)
TORCHVISION = """resnet18 resnext50_32x4d regnet_y_800mf regnet_x_400mf densenet121 efficientnet_b0 efficientnet_v2_s
    mobilenet_v3_large shufflenet_v2_x1_0 squeezenet1_1 convnext_tiny swin_t""".split()
TIMM = """ghostnet_100 mobilenetv4_conv_small resnest14d hrnet_w18_small poolformer_s12 mobilevit_xs edgenext_x_small
    deit_small_patch16_224 mixer_s32_224""".split()


def from_torchvision(name: str, **settings: Any) -> Any:
    import torchvision

    return torchvision.models.get_model(name, **settings)


def from_timm(name: str) -> Any:
    import timm

    return timm.create_model(name)


def from_transformers(name: str, part: str = "", **settings: Any) -> Any:
    import transformers

    kind = getattr(transformers, name)
    model = kind(kind.config_class(**settings))
    return getattr(model, part) if part else model


def from_ultralytics(name: str, kind: str) -> Any:
    from ultralytics.nn import tasks

    model = getattr(tasks, kind)(f"{name}.yaml", verbose=False)
    model.model[-1].export, model.model[-1].format = True, "onnx"
    return model


def encoder(layers: int, width: int, heads: int) -> dict[str, Any]:
    sizes = {"hidden_size": width, "intermediate_size": 4 * width}
    return {"num_hidden_layers": layers, "num_attention_heads": heads, **sizes}


# How to construct each, and the shape of one sample. A single extent counts tokens.
ARCHITECTURES: dict[str, tuple[Callable[[], Any], tuple[int, ...]]] = {
    **{name: (partial(from_torchvision, name), PHOTOGRAPH) for name in TORCHVISION},
    **{name: (partial(from_timm, name), PHOTOGRAPH) for name in TIMM},
    "lraspp": (partial(from_torchvision, "lraspp_mobilenet_v3_large", weights_backbone=None), (3, 320, 320)),
    "r3d_18": (partial(from_torchvision, "r3d_18"), (3, 8, 64, 64)),
    "minilm": (partial(from_transformers, "BertModel", **encoder(6, 384, 12)), (128,)),
    "llama": (partial(from_transformers, "LlamaModel", use_cache=False, **encoder(4, 512, 8)), (64,)),
    "whisper_encoder": (partial(from_transformers, "WhisperModel", "encoder", max_source_positions=500), (80, 1000)),
    "segformer_b0": (partial(from_transformers, "SegformerForSemanticSegmentation"), (3, 256, 256)),
    "yolo11n": (partial(from_ultralytics, "yolo11n", "DetectionModel"), (3, 640, 640)),
    "yolov8n_seg": (partial(from_ultralytics, "yolov8n-seg", "SegmentationModel"), (3, 416, 416)),
    "rtdetr_l": (partial(from_ultralytics, "rtdetr-l", "RTDETRDetectionModel"), (3, 320, 320)),
}


def export(name: str, path: Path) -> None:
    """At batch 1, with the network's first output alone."""
    import torch
    from export import write_onnx
    from networks import Network

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.inner = ARCHITECTURES[name][0]()
            # Layers that start as zeros would hide the others from the check, and are unlike trained ones.
            for layer in self.inner.modules():
                if isinstance(layer, torch.nn.Linear) and not layer.weight.any():
                    torch.nn.init.normal_(layer.weight, std=0.02)

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            result = self.inner(x) if x.is_floating_point() else self.inner(x, attention_mask=torch.ones_like(x))
            while not isinstance(result, torch.Tensor):
                result = next(iter(result.values() if isinstance(result, dict) else result))
            return result

    network = Network(FirstOutput, ARCHITECTURES[name][1])
    write_onnx(network.module(), {"input": network.sample(1)}, ["output0"], {}, path)
