#!/bin/bash
# Checks a sample of our kernels under compute-sanitizer's tools.
# shellcheck source=scripts/gpu-check.d/common.bash
source "${BASH_SOURCE%/*}/common.bash"

EMULATED=1 cases dtype=bf16 nhwc >problems.txt
tools=(memcheck racecheck synccheck)
if ((EMULATED)); then
    echo "The emulator stands in for compute-sanitizer, with its warps in another order."
    tools=(emulator)
    sed -i '1d' problems.txt
else
    sanitizer=$(find_cuda_tool compute-sanitizer) || skip "compute-sanitizer was not found."
fi

export CONVTUNE_CUDNN=off CONVTUNE_CUBLAS=off
for tool in "${tools[@]}"; do
    wrapper=(env CONVTUNE_EMULATOR_SEED=2)
    # A failed driver call is not a finding: the tuner makes some on purpose.
    ((EMULATED)) || wrapper=("$sanitizer" --tool "$tool" --error-exitcode 3 --print-limit 10
        --report-api-errors no --log-file "$tool.found")
    record "$tool" "${wrapper[@]}" convtune check --device "$DEVICE" --json --only 'cuda.*' \
        problems.txt &
done
wait
python3 "$STAGES/summarize.py" checks ./*.status || {
    ((EMULATED)) || head -n 60 ./*.found
    exit 1
}
