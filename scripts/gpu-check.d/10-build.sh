#!/bin/bash
# Builds the library and the command for this GPU's architecture alone.
# shellcheck source=scripts/gpu-check.d/common.bash
source "${BASH_SOURCE%/*}/common.bash"

((PREBUILT)) && skip "Using the build in $BUILD."
nvcc=$(find_cuda_tool nvcc) || { echo "nvcc was not found; put it on PATH or set CUDA_HOME"; exit 1; }
"$nvcc" --version | tail -n 2
architecture=${CONVTUNE_EMULATOR_ARCH:-90}
((EMULATED)) || architecture=$(python3 "$STAGES/driver.py")
echo "Building for sm_$architecture."

targets=(all)
((EMULATED)) && targets+=(emulator)
if [[ ! -e $BUILD/CMakeCache.txt ]] && command -v ninja >/dev/null; then
    export CMAKE_GENERATOR=Ninja
fi
if ! { cmake -S "$ROOT" -B "$BUILD" -DCONVTUNE_BENCH=OFF -DCONVTUNE_NVCC="$nvcc" \
    -DCONVTUNE_CUDA_ARCHITECTURES="$architecture" &&
    cmake --build "$BUILD" --parallel "$(nproc)" --target "${targets[@]}"; } >build.log 2>&1; then
    tail -n 60 build.log
    exit 1
fi
grep -- '-- CUDA: [0-9]' build.log || { cat build.log; exit 1; }
