#!/bin/bash
# Checks tensors of more than 2^31 elements, which need about 20 GiB on the GPU and 64 on the host.
# shellcheck source=scripts/gpu-check.d/common.bash
source "${BASH_SOURCE%/*}/common.bash"

problems=(
    'conv n=1 c=514 in=2048x2048 k=1 filter=3x3 pad=1 dtype=f16 layout=nchw pass=fwd'
    'gemm m=46344 n=46344 k=64 dtype=bf16'
)
((EMULATED)) && problems=('gemm m=8 n=8 k=8')

record large convtune check --device "$DEVICE" --json --only 'cuda.*' "${problems[@]}"
if [[ ! -s large.jsonl ]] && grep -q 'out of .*memory' large.err; then
    skip "$(cat large.err)"
fi
python3 "$STAGES/summarize.py" checks large.status
