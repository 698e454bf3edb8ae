#!/bin/bash
# Shows the machine, and runs one small convolution on the device.
# shellcheck source=scripts/gpu-check.d/common.bash
source "${BASH_SOURCE%/*}/common.bash"

((EMULATED)) || nvidia-smi || echo "nvidia-smi does not work here."
convtune doctor
convtune check --device "$DEVICE" --only cuda.safe 'conv n=1 c=1 in=28x28 k=32 filter=3x3 pad=1'
