"""The benchmark networks, as PyTorch modules with seeded weights.

Speed does not depend on trained weights, so none are downloaded. The weights are scaled so that
activations stay near unit size and outputs depend on the input, which keeps comparisons of
outputs meaningful.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torchvision
from torch import Tensor, nn
from untuned_networks import Crnn, DinoV2Small, Yolo, vae_decoder

Pair = tuple[Tensor, Tensor]


def conv(cin: int, cout: int, k: int, stride: int = 1, act: nn.Module | None = None) -> nn.Module:
    return nn.Sequential(nn.Conv2d(cin, cout, k, stride, k // 2, bias=False), nn.BatchNorm2d(cout), act or nn.ReLU())


class Branches(nn.Module):
    def __init__(self, *branches: nn.Module) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self.branches], 1)


def lenet() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.Conv2d(20, 50, 5), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(800, 500), nn.ReLU(), nn.Linear(500, 10), nn.Softmax(1),
    )  # fmt: skip


class DetectNet(nn.Module):
    """GoogLeNet at stride 16 with coverage and box heads: 3x360x640 gives 1x22x40 and 4x22x40."""

    def __init__(self) -> None:
        super().__init__()

        def block(cin: int, a: int, b1: int, b: int, c1: int, c: int, d: int) -> nn.Module:
            return Branches(
                conv(cin, a, 1),
                nn.Sequential(conv(cin, b1, 1), conv(b1, b, 3)),
                nn.Sequential(conv(cin, c1, 1), conv(c1, c, 5)),
                nn.Sequential(nn.MaxPool2d(3, 1, 1), conv(cin, d, 1)),
            )

        def pool() -> nn.Module:
            return nn.MaxPool2d(3, 2, ceil_mode=True)

        self.body = nn.Sequential(
            conv(3, 64, 7, 2), pool(), conv(64, 64, 1), conv(64, 192, 3), pool(),
            block(192, 64, 96, 128, 16, 32, 32), block(256, 128, 128, 192, 32, 96, 64), pool(),
            block(480, 192, 96, 208, 16, 48, 64), block(512, 160, 112, 224, 24, 64, 64),
            block(512, 128, 128, 256, 24, 64, 64), block(512, 112, 144, 288, 32, 64, 64),
            block(528, 256, 160, 320, 32, 128, 128), block(832, 256, 160, 320, 32, 128, 128),
            block(832, 384, 192, 384, 48, 128, 128),
        )  # fmt: skip
        self.coverage = nn.Conv2d(1024, 1, 1)
        self.bboxes = nn.Conv2d(1024, 4, 1)

    def forward(self, x: Tensor) -> Pair:
        x = self.body(x)
        return self.coverage(x).sigmoid(), self.bboxes(x)


class SsdInceptionV2(nn.Module):
    """SSD on Inception v2 for 91 classes, up to its 1917 raw boxes and scores (before NMS)."""

    def __init__(self) -> None:
        super().__init__()

        def c6(cin: int, cout: int, k: int, stride: int = 1) -> nn.Module:
            return conv(cin, cout, k, stride, nn.ReLU6())

        def mixed(cin: int, a: int, b1: int, b: int, c1: int, c: int, d: int) -> nn.Module:
            return Branches(
                c6(cin, a, 1),
                nn.Sequential(c6(cin, b1, 1), c6(b1, b, 3)),
                nn.Sequential(c6(cin, c1, 1), c6(c1, c, 3), c6(c, c, 3)),
                nn.Sequential(nn.AvgPool2d(3, 1, 1, count_include_pad=False), c6(cin, d, 1)),
            )

        def reduction(cin: int, b1: int, b: int, c1: int, c: int) -> nn.Module:
            return Branches(
                nn.Sequential(c6(cin, b1, 1), c6(b1, b, 3, 2)),
                nn.Sequential(c6(cin, c1, 1), c6(c1, c, 3), c6(c, c, 3, 2)),
                nn.MaxPool2d(3, 2, 1),
            )

        to_19x19 = nn.Sequential(
            nn.Conv2d(3, 24, 7, 2, 3, groups=3, bias=False), c6(24, 64, 1), nn.MaxPool2d(3, 2, 1),
            c6(64, 64, 1), c6(64, 192, 3), nn.MaxPool2d(3, 2, 1),
            mixed(192, 64, 64, 64, 64, 96, 32), mixed(256, 64, 64, 96, 64, 96, 64),
            reduction(320, 128, 160, 64, 96),
            mixed(576, 224, 64, 96, 96, 128, 128), mixed(576, 192, 96, 128, 96, 128, 128),
        )  # fmt: skip
        to_10x10 = nn.Sequential(
            mixed(576, 160, 128, 160, 128, 160, 96), mixed(576, 96, 128, 192, 160, 192, 96),
            reduction(576, 128, 192, 192, 256),
            mixed(1024, 352, 192, 320, 160, 224, 128), mixed(1024, 352, 192, 320, 192, 224, 128),
        )  # fmt: skip
        widths = [576, 1024, 512, 256, 256, 128]
        extras = [
            nn.Sequential(c6(cin, cout // 2, 1), c6(cout // 2, cout, 3, 2)) for cin, cout in zip(widths[1:], widths[2:])
        ]
        heads = list(zip(widths, [3, 6, 6, 6, 6, 6]))
        self.stages = nn.ModuleList([to_19x19, to_10x10, *extras])
        self.boxes = nn.ModuleList(nn.Conv2d(w, n * 4, 3, 1, 1) for w, n in heads)
        self.scores = nn.ModuleList(nn.Conv2d(w, n * 91, 3, 1, 1) for w, n in heads)

    def forward(self, x: Tensor) -> Pair:
        boxes, scores = [], []
        for stage, box, score in zip(self.stages, self.boxes, self.scores):
            x = stage(x)
            boxes.append(box(x).permute(0, 2, 3, 1).reshape(x.shape[0], -1, 4))
            scores.append(score(x).permute(0, 2, 3, 1).reshape(x.shape[0], -1, 91))
        return torch.cat(boxes, 1), torch.cat(scores, 1).sigmoid()


def leaky(cin: int, cout: int, k: int, stride: int = 1) -> nn.Module:
    return conv(cin, cout, k, stride, nn.LeakyReLU(0.1))


class DarknetBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(leaky(width, width // 2, 1), leaky(width // 2, width, 3))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


class YoloV3(nn.Module):
    """YOLOv3 for 80 classes, up to its three raw heads."""

    def __init__(self) -> None:
        super().__init__()

        def stage(width: int, blocks: int) -> nn.Module:
            repeated = (DarknetBlock(width) for _ in range(blocks))
            return nn.Sequential(leaky(width // 2, width, 3, 2), *repeated)

        def neck(cin: int, w: int) -> nn.Module:
            return nn.Sequential(
                leaky(cin, w, 1), leaky(w, 2 * w, 3), leaky(2 * w, w, 1),
                leaky(w, 2 * w, 3), leaky(2 * w, w, 1),
            )  # fmt: skip

        self.stride8 = nn.Sequential(leaky(3, 32, 3), stage(64, 1), stage(128, 2), stage(256, 8))
        self.stride16 = stage(512, 8)
        self.stride32 = stage(1024, 4)
        self.necks = nn.ModuleList([neck(1024, 512), neck(768, 256), neck(384, 128)])
        self.ups = nn.ModuleList(nn.Sequential(leaky(w, w // 2, 1), nn.Upsample(scale_factor=2)) for w in (512, 256))
        self.heads = nn.ModuleList(nn.Sequential(leaky(w, 2 * w, 3), nn.Conv2d(2 * w, 255, 1)) for w in (512, 256, 128))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        fine = self.stride8(x)
        middle = self.stride16(fine)
        coarse = self.necks[0](self.stride32(middle))
        middle = self.necks[1](torch.cat([self.ups[0](coarse), middle], 1))
        fine = self.necks[2](torch.cat([self.ups[1](middle), fine], 1))
        return self.heads[0](coarse), self.heads[1](middle), self.heads[2](fine)


class UNet(nn.Module):
    """An encoder-decoder that segments into 19 classes."""

    def __init__(self) -> None:
        super().__init__()

        def double(cin: int, cout: int) -> nn.Module:
            return nn.Sequential(conv(cin, cout, 3), conv(cout, cout, 3))

        widths = [32, 64, 128, 256]
        self.encoders = nn.ModuleList(double(a, b) for a, b in zip([3, *widths], widths))
        self.bottom = double(256, 512)
        self.ups = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in reversed(widths))
        self.decoders = nn.ModuleList(double(2 * w, w) for w in reversed(widths))
        self.classes = nn.Conv2d(32, 19, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for encoder in self.encoders:
            skips.append(encoder(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for up, decoder in zip(self.ups, self.decoders):
            x = decoder(torch.cat([up(x), skips.pop()], 1))
        return self.classes(x)


class EncoderLayer(nn.Module):
    """One transformer layer: 768 wide, 12 heads."""

    def __init__(self, norm_first: bool) -> None:
        super().__init__()
        self.norm_first = norm_first
        self.qkv, self.out = nn.Linear(768, 3 * 768), nn.Linear(768, 768)
        self.mlp = nn.Sequential(nn.Linear(768, 3072), nn.GELU(), nn.Linear(3072, 768))
        self.norm1, self.norm2 = nn.LayerNorm(768), nn.LayerNorm(768)

    def attend(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).reshape(x.shape[0], -1, 3, 12, 64).permute(2, 0, 3, 1, 4).unbind(0)
        heads = nn.functional.scaled_dot_product_attention(q, k, v)
        return self.out(heads.transpose(1, 2).flatten(2))

    def forward(self, x: Tensor) -> Tensor:
        if self.norm_first:
            x = x + self.attend(self.norm1(x))
            return x + self.mlp(self.norm2(x))
        x = self.norm1(x + self.attend(x))
        return self.norm2(x + self.mlp(x))


class VitB16(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, 768, 16, 16)
        self.token = nn.Parameter(torch.randn(1, 1, 768))
        self.positions = nn.Parameter(torch.randn(1, 197, 768))
        self.layers = nn.Sequential(*(EncoderLayer(True) for _ in range(12)), nn.LayerNorm(768))
        self.classes = nn.Linear(768, 1000)

    def forward(self, x: Tensor) -> Tensor:
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.positions
        return self.classes(self.layers(x)[:, 0])


class BertBase(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(30522, 768)
        self.positions = nn.Parameter(torch.randn(1, 128, 768))
        self.layers = nn.Sequential(nn.LayerNorm(768), *(EncoderLayer(False) for _ in range(12)))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(self.words(x) + self.positions)


class FromBytes(nn.Module):
    """Takes images as they are decoded, [N, H, W, 3] of uint8, and normalises them."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.mean = nn.Parameter(torch.tensor([123.68, 116.78, 103.94]).reshape(3, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.network((x.permute(0, 3, 1, 2).to(self.mean.dtype) - self.mean) * (1 / 58))


@dataclass(frozen=True)
class Network:
    construct: Callable[[], nn.Module]
    sample_shape: tuple[int, ...]
    takes_bytes: bool = False

    def sample(self, batch: int, seed: int = 1) -> Tensor:
        shape, generator = (batch, *self.sample_shape), torch.Generator().manual_seed(seed)
        if len(self.sample_shape) == 1:
            return torch.randint(30522, shape, generator=generator)
        if self.takes_bytes:
            return torch.randint(256, shape, generator=generator, dtype=torch.uint8)
        return torch.randn(shape, generator=generator)

    def module(self) -> nn.Module:
        torch.manual_seed(0)
        module = self.construct().eval()
        norms = [m for m in module.modules() if isinstance(m, nn.BatchNorm2d | nn.BatchNorm3d)]
        with torch.no_grad():
            for norm in norms:
                # A positive shift keeps a deep random network from amplifying rounding error.
                norm.weight.uniform_(0.4, 0.6)
                norm.bias.uniform_(0.4, 0.8)
                norm.momentum = 1.0
                norm.train()
            if norms:
                module(self.sample(4, seed=0))
        return module.eval().requires_grad_(False)


NETWORKS = {
    "lenet": Network(lenet, (1, 28, 28)),
    "detectnet": Network(DetectNet, (3, 360, 640)),
    "ssd_inception_v2": Network(SsdInceptionV2, (3, 300, 300)),
    "yolov3": Network(YoloV3, (3, 416, 416)),
    "unet": Network(UNet, (3, 256, 512)),
    "resnet50": Network(torchvision.models.resnet50, (3, 224, 224)),
    "mobilenet_v2": Network(torchvision.models.mobilenet_v2, (3, 224, 224)),
    "vit_b16": Network(VitB16, (3, 224, 224)),
    "bert_base": Network(BertBase, (128,)),
    "r3d_18": Network(torchvision.models.video.r3d_18, (3, 16, 112, 112)),
    "efficientnet_v2_s": Network(torchvision.models.efficientnet_v2_s, (3, 384, 384)),
    "dinov2_s": Network(DinoV2Small, (3, 518, 518)),
    "yolo11s": Network(lambda: Yolo("yolo11s"), (3, 640, 640)),
    "yolov10x": Network(lambda: Yolo("yolov10x"), (3, 640, 640)),
    "crnn": Network(Crnn, (1, 32, 320)),
    "vae_decoder": Network(vae_decoder, (4, 64, 64)),
    "resnet50_bytes": Network(lambda: FromBytes(torchvision.models.resnet50()), (224, 224, 3), takes_bytes=True),
}
