# What every stage of gpu-check sources.
#
# A stage runs in an empty folder that is kept, with an empty cache, for STAGE_SECONDS at most.
# What it prints goes into the report, and it passes by exiting with 0. It is given ROOT, BUILD,
# DEVICE (cuda:N) and EMULATED (1 under the emulator, where problems must be tiny).
set -euo pipefail
export PATH=$BUILD/bin:$PATH PYTHONDONTWRITEBYTECODE=1
export STAGES=$ROOT/scripts/gpu-check.d

# Ends the stage as skipped, and says why.
skip() {
    echo "$1"
    exit 77
}

# Prints the path of one of the toolkit's programs, which need not be on PATH.
find_cuda_tool() {
    PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v "$1"
}

# Prints the families that this build has for the device, as globs: cuda.simt*, cudnn*, ...
families() {
    convtune explain --device "$DEVICE" --mode estimate --json 'gemm m=64 n=64 k=64 dtype=f16' |
        python3 "$STAGES/summarize.py" families
}

# Prints the problems in cases.txt in this type and layout; under the emulator, only the tiny ones.
cases() {
    local last='$'
    ((EMULATED)) && last='/^# Larger/'
    sed -n "1,${last}p" "$STAGES/cases.txt" |
        sed -n -e "/^conv/s/\$/ $1 layout=$2/p" -e "/^gemm/s/\$/ $1/p"
}

# record NAME COMMAND...: runs a `convtune check --json` and keeps what summarize.py reads.
record() {
    local name=$1 status=0
    shift
    timeout --foreground -k 5 $((STAGE_SECONDS * 9 / 10)) "$@" >"$name.jsonl" 2>"$name.err" ||
        status=$?
    echo "$status" >"$name.status"
}

# Takes the arguments of `convtune check`. Each family gets a process, so that a sticky error or a
# hang in one leaves the others' results.
check_each_family() {
    local family
    families >families.txt
    while read -r family; do
        record "${family%\*}" convtune check --device "$DEVICE" --json --only "$family" "$@" &
    done <families.txt
    wait
    python3 "$STAGES/summarize.py" checks ./*.status
}
