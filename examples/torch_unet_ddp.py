"""Trains a small U-Net to find the strokes in noisy digits, on ranks that share one cache.

torchrun --standalone --nproc-per-node 2 torch_unet_ddp.py

With --list it prints the job's problems without running them, for `convtune tune`. With --compile
it uses the backend of torch.compile in place of enable().
"""

import argparse
import importlib
import json
import os
import sys

import torch
from sklearn.datasets import load_digits
from torch import Tensor, distributed, nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

import convtune.torch

BATCH, SIZE = 16, 16


class UNet(nn.Module):
    def __init__(self, width: int = 8) -> None:
        super().__init__()
        self.top = nn.Sequential(nn.Conv2d(1, width, 3, padding=1), nn.SiLU())
        self.bottom = nn.Sequential(
            nn.Conv2d(width, 2 * width, 3, stride=2, padding=1),
            nn.SiLU(),
            nn.ConvTranspose2d(2 * width, width, 2, stride=2),
            nn.SiLU(),
        )
        self.head = nn.Conv2d(2 * width, 1, 3, padding=1)

    def forward(self, images: Tensor) -> Tensor:
        skip = self.top(images)
        return self.head(torch.cat([skip, self.bottom(skip)], 1))


def train(model: nn.Module, steps: int, device: torch.device, rank: int) -> list[float]:
    digits = torch.tensor(load_digits().images[:, None] / 16, dtype=torch.float32)
    images = functional.interpolate(digits, SIZE, mode="bilinear")
    draws = torch.Generator().manual_seed(rank)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3, momentum=0.9)
    losses = []
    for _ in range(steps):
        clean = images[torch.randint(len(images), (BATCH,), generator=draws)]
        noisy = clean + 0.3 * torch.randn(clean.shape, generator=draws)
        strokes = (clean > 0.5).float().to(device)
        loss = functional.binary_cross_entropy_with_logits(model(noisy.to(device)), strokes)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints each rank's losses as a line of JSON.")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--list", action="store_true", help="print the workload and stop")
    parser.add_argument("--compile", action="store_true", help="also fuse the activations")
    arguments = parser.parse_args()

    device = torch.device("cpu")
    if arguments.device == "cuda":
        device = torch.device("cuda", int(os.getenv("LOCAL_RANK", "0")) % torch.cuda.device_count())
    torch.manual_seed(0)
    model = UNet().to(device)
    if arguments.list:
        batch = torch.empty(BATCH, 1, SIZE, SIZE, device=device)
        print(convtune.torch.list_problems(model, batch), end="")
        return

    if not arguments.compile:
        convtune.torch.enable()

    # Imported any later, as DDP would, it keeps the group for good, whose threads can then abort
    # the process as it exits.
    importlib.import_module("torch.distributed.nn")
    distributed.init_process_group("gloo")
    rank = distributed.get_rank()
    model = DistributedDataParallel(model)
    if arguments.compile:
        model = torch.compile(model, backend="convtune")
    losses = train(model, arguments.steps, device, rank)
    sys.stdout.write(json.dumps({"rank": rank, "losses": losses, "stats": convtune.stats()}) + "\n")
    if rank == 0:
        print(convtune.report(), file=sys.stderr)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
