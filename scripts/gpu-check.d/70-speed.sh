#!/bin/bash
# Times our best kernel beside the best of cuDNN and cuBLAS, in bf16 and channels-last.
# shellcheck source=scripts/gpu-check.d/common.bash
source "${BASH_SOURCE%/*}/common.bash"

workloads=(gemm_large resnet50 mobilenet_v2 resnext50_32x4d convnext_tiny vgg16 unet)
options=(--dtype bf16 --layout nhwc --batch 128 --time-limit 3s)
if ((EMULATED)); then
    cases dtype=bf16 nhwc | sed '1d' >tiny
    workloads=(tiny) options=(--pass fwd)
fi

# Each workload gets an equal share of the time that is left, and reports the rows that it reached.
failed=0 left=${#workloads[@]}
for workload in "${workloads[@]}"; do
    status=0 share=$(((STAGE_SECONDS * 9 / 10 - SECONDS) / left-- + 1))
    timeout --foreground -s INT -k 5 "$share" convtune explain --device "$DEVICE" --json \
        --only '!cuda.safe' "${options[@]}" "$workload" >"$workload.jsonl" 2>"$workload.err" ||
        status=$?
    convtune tune --device "$DEVICE" --json --mode estimate "${options[@]}" "$workload" \
        >"$workload.rows" 2>>"$workload.err"
    python3 "$STAGES/summarize.py" speed "$workload" || failed=1
    if ((status != 0 && status != 124)); then
        echo "convtune explain exited with $status:"
        tail "$workload.err"
        failed=1
    fi
done
exit $failed
