"""Seeded random networks of convolutions, norms, activations and residuals."""

import random

import torch
from torch import nn

ACTIVATIONS = {
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "leaky_relu": lambda inplace: nn.LeakyReLU(0.2, inplace),
    "silu": nn.SiLU,
    "gelu": lambda inplace: nn.GELU(),
    "hardswish": nn.Hardswish,
}
NORMS = "batch", "instance", "tracked instance", "group", "eval", None


class Residual(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.body = nn.Sequential(*layers)

    def forward(self, x):
        y = self.body(x)
        y += x
        return y


def randomized(model, seed=0):
    """Norms start as the identity, which would hide a mistaken scale or shift."""
    draws = torch.Generator().manual_seed(seed)
    for module in model.modules():
        if "Norm" in type(module).__name__:
            for name, each in [*module.named_parameters(), *module.named_buffers()]:
                if each.is_floating_point():
                    low = 0.5 if name in ("running_var", "weight") else -1
                    each.data.uniform_(low, 2, generator=draws)
    return model


def make_norm(kind, rank, channels, affine=True):
    if kind == "group":
        return nn.GroupNorm(2, channels, affine=affine)
    if "instance" in kind:
        make = getattr(nn, f"InstanceNorm{rank}d")
        return make(channels, affine=affine, track_running_stats=kind != "instance")
    return getattr(nn, f"BatchNorm{rank}d")(channels, affine=affine).train(kind != "eval")


def _convolution(draws, rank, channels, outputs, keeps_size):
    size = draws.choice((1, 3))
    groups = draws.choice((1, 1, 2, channels if channels == outputs else 1))
    keys = {"padding": size // 2, "groups": groups, "bias": draws.random() < 0.5}
    keys["stride"] = 1 if keeps_size else draws.choice((1, 1, 2))
    if draws.random() < 0.2:
        keys["output_padding"] = keys["stride"] - 1
        return getattr(nn, f"ConvTranspose{rank}d")(channels, outputs, size, **keys)
    return getattr(nn, f"Conv{rank}d")(channels, outputs, size, **keys)


def random_chain(seed):
    """A model and its input."""
    draws = random.Random(seed)
    torch.manual_seed(seed)
    rank, channels = draws.choice((1, 2, 2, 3)), 4
    x = torch.randn(draws.choice((1, 2, 3)), channels, *((41,), (13, 10), (9, 6, 7))[rank - 1])
    layers = []
    for _ in range(3):
        is_residual = draws.random() < 0.3
        outputs = channels if is_residual else draws.choice((4, 6, 18))
        block = [_convolution(draws, rank, channels, outputs, is_residual)]
        if kind := draws.choice(NORMS):
            block.append(make_norm(kind, rank, outputs, affine=draws.random() < 0.8))
        layers += [Residual(*block)] if is_residual else block
        if name := draws.choice((*ACTIVATIONS, None)):
            layers.append(ACTIVATIONS[name](inplace=draws.random() < 0.5))
        channels = outputs
    model = randomized(nn.Sequential(*layers), seed)
    if rank > 1 and draws.random() < 0.5:
        layout = torch.channels_last if rank == 2 else torch.channels_last_3d
        model, x = model.to(memory_format=layout), x.to(memory_format=layout)
    return model, x
