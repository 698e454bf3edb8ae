"""The models whose training steps are timed and checked, each with a batch and a loss."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class Job(NamedTuple):
    model: nn.Module
    inputs: Tensor
    loss: Callable[[Tensor], Tensor]  # of the model's result


def _stage(channels: int, outputs: int, stride: int) -> nn.Module:
    layers: list[nn.Module] = []
    for each, step in (channels, stride), (outputs, 1):
        layers += [nn.Conv3d(each, outputs, 3, step, 1), nn.InstanceNorm3d(outputs, affine=True)]
        layers += [nn.LeakyReLU(inplace=True)]
    return nn.Sequential(*layers)


class PlainUNet(nn.Module):
    """The architecture of nnU-Net's plain network for volumes."""

    def __init__(self, classes: int, widths: tuple[int, ...] = (32, 64, 128, 256)) -> None:
        super().__init__()
        pairs = list(itertools.pairwise(widths))
        self.down = nn.ModuleList([_stage(1, widths[0], 1), *(_stage(*p, 2) for p in pairs)])
        self.up = nn.ModuleList(nn.ConvTranspose3d(wide, thin, 2, 2) for thin, wide in pairs[::-1])
        self.merge = nn.ModuleList(_stage(2 * thin, thin, 1) for thin, _ in pairs[::-1])
        self.head = nn.Conv3d(widths[0], classes, 1)

    def forward(self, x: Tensor) -> Any:
        skips = []
        for stage in self.down:
            x = stage(x)
            skips.append(x)
        for up, merge, skip in zip(self.up, self.merge, skips[-2::-1], strict=True):
            x = merge(torch.cat([up(x), skip], 1))
        return self.head(x)


def _conv(channels: int, outputs: int) -> nn.Module:
    return nn.Conv2d(channels, outputs, 3, padding=1)


def _normalized_conv(channels: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(32, channels, 1e-6), nn.SiLU(), _conv(channels, outputs))


class _Block(nn.Module):
    def __init__(self, channels: int, outputs: int) -> None:
        super().__init__()
        self.first = _normalized_conv(channels, outputs)
        self.second = _normalized_conv(outputs, outputs)
        self.shortcut = nn.Identity() if channels == outputs else nn.Conv2d(channels, outputs, 1)

    def forward(self, x: Tensor) -> Any:
        y = self.second(self.first(x))
        return self.shortcut(x) + y


class _Attention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(32, channels, 1e-6)
        self.projections = nn.ModuleList(nn.Linear(channels, channels) for _ in range(3))
        self.out = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Any:
        pixels = self.norm(x.flatten(2)).mT
        query, key, value = (projection(pixels)[:, None] for projection in self.projections)
        mixed = functional.scaled_dot_product_attention(query, key, value)[:, 0]
        return self.out(mixed).mT.reshape(x.shape) + x


def _middle(channels: int) -> list[nn.Module]:
    return [_Block(channels, channels), _Attention(channels), _Block(channels, channels)]


class Autoencoder(nn.Module):
    """The architecture of diffusers' AutoencoderKL, which decodes the mode of its latents."""

    def __init__(self, widths: tuple[int, ...] = (64, 128, 256), latents: int = 4) -> None:
        super().__init__()
        layers = [_conv(3, widths[0]), _Block(widths[0], widths[0])]
        for thin, wide in itertools.pairwise(widths):
            layers += [nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(thin, thin, 3, 2), _Block(thin, wide)]
        layers += [*_middle(widths[-1]), _normalized_conv(widths[-1], 2 * latents)]
        self.encoder = nn.Sequential(*layers, nn.Conv2d(2 * latents, 2 * latents, 1))

        layers = [nn.Conv2d(latents, latents, 1), _conv(latents, widths[-1]), *_middle(widths[-1])]
        layers += [_Block(widths[-1], widths[-1]) for _ in range(2)]
        for wide, thin in itertools.pairwise(widths[::-1]):
            layers += [nn.Upsample(scale_factor=2), _conv(wide, wide)]
            layers += [_Block(wide, thin), _Block(thin, thin)]
        self.decoder = nn.Sequential(*layers, _normalized_conv(widths[0], 3))

    def forward(self, x: Tensor) -> Any:
        return self.decoder(self.encoder(x).chunk(2, 1)[0])


def _classification(model: nn.Module, inputs: Tensor, labels: Tensor) -> Job:
    return Job(model, inputs, lambda scores: functional.cross_entropy(scores, labels))


def make_job(name: str, batch: int | None = None, device: str = "cpu") -> Job:
    """`unet3d`, `vae`, a model of torchvision's, or `timm:` and one of timm's. It is seeded."""
    torch.manual_seed(0)
    with torch.device(device):
        if name == "unet3d":
            volumes = torch.randn(batch or 2, 1, 48, 48, 48)
            return _classification(PlainUNet(3), volumes, torch.randint(3, volumes[:, 0].shape))
        if name == "vae":
            images = torch.randn(batch or 2, 3, 96, 96)
            return Job(Autoencoder(), images, lambda result: (result - images).square().mean())
        if name.startswith("timm:"):
            import timm

            model = timm.create_model(name.removeprefix("timm:"))
        else:
            import torchvision

            model = torchvision.models.get_model(name)
        images = torch.randn(batch or 8, 3, 224, 224)
        return _classification(model, images, torch.randint(1000, images.shape[:1]))
