#!/bin/bash
# Runs the PyTorch tests on CUDA tensors, and times training steps beside cudnn.benchmark=True.
# shellcheck source=scripts/gpu-check.d/frameworks.bash
source "${BASH_SOURCE%/*}/frameworks.bash"

test_on_gpu PyTorch 'import expecttest, torch, torchvision; assert torch.cuda.is_available()' \
    "$ROOT"/tests/python/test_torch{,_opinfo,_cuda}.py
python3 "$ROOT/python/benchmarks/training_step.py" resnet18 resnet50 mobilenet_v2 --device cuda \
    --batch 128 --autocast --layout nhwc --seconds 3 --at-least 0.98
