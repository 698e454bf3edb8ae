#!/bin/bash
# Tunes while another process holds nearly all of the GPU's memory.
# shellcheck source=scripts/gpu-check.d/common.bash
source "${BASH_SOURCE%/*}/common.bash"

((EMULATED)) && export CONVTUNE_EMULATOR_MEMORY=64M
python3 "$STAGES/full_memory.py"
