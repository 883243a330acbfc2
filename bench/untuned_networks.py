"""Networks of other kinds than the nine, which show whether a gain comes from a general rule."""

import os

import torch
from torch import Tensor, nn


class DinoBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(384, 1e-6), nn.LayerNorm(384, 1e-6)
        self.qkv, self.out = nn.Linear(384, 3 * 384), nn.Linear(384, 384)
        self.mlp = nn.Sequential(nn.Linear(384, 1536), nn.GELU(), nn.Linear(1536, 384))
        self.scale1, self.scale2 = nn.Parameter(torch.rand(384)), nn.Parameter(torch.rand(384))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm1(x)).reshape(x.shape[0], -1, 3, 6, 64).permute(2, 0, 3, 1, 4).unbind(0)
        heads = nn.functional.scaled_dot_product_attention(q, k, v)
        x = x + self.scale1 * self.out(heads.transpose(1, 2).flatten(2))
        return x + self.scale2 * self.mlp(self.norm2(x))


class DinoV2Small(nn.Module):
    """3x518x518 gives 1370 tokens."""

    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, 384, 14, 14)
        self.token = nn.Parameter(torch.randn(1, 1, 384))
        self.positions = nn.Parameter(torch.randn(1, 1370, 384))
        self.blocks = nn.Sequential(*(DinoBlock() for _ in range(12)), nn.LayerNorm(384, 1e-6))

    def forward(self, x: Tensor) -> Tensor:
        x = self.patches(x).flatten(2).transpose(1, 2)
        return self.blocks(torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.positions)


class Yolo(nn.Module):
    """One of Ultralytics' detectors, up to the raw boxes and scores of its three levels."""

    def __init__(self, name: str) -> None:
        super().__init__()
        os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0"}
        from ultralytics.nn.tasks import DetectionModel

        *layers, head = DetectionModel(f"{name}.yaml", verbose=False).model
        self.layers = nn.ModuleList(layers)
        self.sources = [layer.f for layer in layers]
        self.levels = head.f
        self.boxes, self.scores = head.cv2, head.cv3

    def forward(self, x: Tensor) -> Tensor:
        results = [x]
        for layer, source in zip(self.layers, self.sources):
            taken = [results[i if i < 0 else i + 1] for i in ([source] if isinstance(source, int) else source)]
            results.append(layer(taken[0] if isinstance(source, int) else taken))
        levels = zip([results[i + 1] for i in self.levels], self.boxes, self.scores)
        return torch.cat([torch.cat([box(x), score(x).sigmoid()], 1).flatten(2) for x, box, score in levels], 2)


class Crnn(nn.Module):
    """Reads a line of text, 32 pixels high, with two bidirectional LSTM layers."""

    def __init__(self) -> None:
        super().__init__()

        def conv(cin: int, cout: int, k: int = 3) -> nn.Module:
            return nn.Sequential(nn.Conv2d(cin, cout, k, 1, (k - 1) // 2), nn.BatchNorm2d(cout), nn.ReLU())

        self.features = nn.Sequential(
            conv(1, 64), nn.MaxPool2d(2), conv(64, 128), nn.MaxPool2d(2),
            conv(128, 256), conv(256, 256), nn.MaxPool2d((2, 1)),
            conv(256, 512), conv(512, 512), nn.MaxPool2d((2, 1)), conv(512, 512, 2),
        )  # fmt: skip
        self.lstm = nn.LSTM(512, 256, num_layers=2, bidirectional=True)
        self.letters = nn.Linear(512, 97)

    def forward(self, x: Tensor) -> Tensor:
        columns = self.features(x).flatten(2).permute(2, 0, 1)
        return self.letters(self.lstm(columns)[0]).transpose(0, 1)


def normed_conv(cin: int, cout: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(32, cin, 1e-6), nn.SiLU(), nn.Conv2d(cin, cout, 3, 1, 1))


class VaeBlock(nn.Module):
    def __init__(self, cin: int, cout: int) -> None:
        super().__init__()
        self.body = nn.Sequential(normed_conv(cin, cout), normed_conv(cout, cout))
        self.shortcut = nn.Conv2d(cin, cout, 1) if cin != cout else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.shortcut(x) + self.body(x)


class VaeAttention(nn.Module):
    """One head, 512 wide."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(32, 512, 1e-6)
        self.qkv, self.out = nn.Linear(512, 3 * 512), nn.Linear(512, 512)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm(x).flatten(2).transpose(1, 2)).unsqueeze(1).split(512, -1)
        mixed = self.out(nn.functional.scaled_dot_product_attention(q, k, v)[:, 0])
        return x + mixed.transpose(1, 2).reshape(x.shape)


def vae_decoder() -> nn.Module:
    """Stable Diffusion's: 4x64x64 gives 3x512x512."""
    layers = [nn.Conv2d(4, 4, 1), nn.Conv2d(4, 512, 3, 1, 1), VaeBlock(512, 512), VaeAttention(), VaeBlock(512, 512)]
    for cin, cout in [(512, 512), (512, 512), (512, 256), (256, 128)]:
        layers += [VaeBlock(cin, cout), VaeBlock(cout, cout), VaeBlock(cout, cout)]
        if cout > 128:
            layers += [nn.Upsample(scale_factor=2), nn.Conv2d(cout, cout, 3, 1, 1)]
    return nn.Sequential(*layers, normed_conv(128, 3))
