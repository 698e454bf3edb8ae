#!/bin/bash
# Checks every variant of every algorithm against the f64 reference.
# shellcheck source=scripts/gpu-check.d/common.bash
source "${BASH_SOURCE%/*}/common.bash"

# Shuffled, so that a family that runs out of time has still met every kind of problem.
{
    cases dtype=bf16 nhwc
    cases dtype=f32 nchw
    if ((!EMULATED)); then
        cases dtype=f16 nhwc
        cases dtype=f16 nchw
        cases 'dtype=f32 math=tf32' nhwc
        cases dtype=f64 nhwc
    fi
} | awk '!seen[$0]++' | shuf --random-source="$BUILD/bin/convtune" >problems.txt

if ((EMULATED)); then
    check_each_family problems.txt
else
    check_each_family --all problems.txt
fi
