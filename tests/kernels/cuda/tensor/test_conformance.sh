#!/bin/bash
# The conformance stage passes on a faithful device, and names the case in which one differs or fails.
# Usage: test_conformance.sh ROOT BUILD
set -euo pipefail
root=$1 build=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset CONVTUNE_EMULATOR_ARCH

run_stage() {
    (cd "$scratch" && ROOT=$root BUILD=$1 DEVICE=cuda:0 EMULATED=1 PREBUILT=1 STAGE_SECONDS=100 \
        LD_LIBRARY_PATH=$build/emulator bash "$root/scripts/gpu-check.d/20-conformance.sh") |
        tee "$scratch/log"
}

run_stage "$build"
grep -q '^mma_bf16  *the same 4096 words' "$scratch/log"

# The stage sets the architecture only for its reference run, so this spoils only the device's.
mkdir -p "$scratch/spoiled/bin"
ln -s "$build/emulator" "$scratch/spoiled/emulator"
cat >"$scratch/spoiled/bin/convtune-conformance" <<END
#!/bin/bash
real=$(printf %q "$build/bin/convtune-conformance")
case \${CONVTUNE_EMULATOR_ARCH:-}\${2:-} in
ldmatrix) "\$real" "\$@" | sed '7s/ .*/ 0/' ;;
cp_async) CONVTUNE_EMULATOR_FAIL='conformance_*=715' "\$real" "\$@" ;;
*) "\$real" "\$@" ;;
esac
END
chmod +x "$scratch/spoiled/bin/convtune-conformance"
if run_stage "$scratch/spoiled"; then
    exit 1
fi
grep -q '^ldmatrix  *DIFFERS' "$scratch/log"
grep -q '^cp_async  *FAILED' "$scratch/log"
[[ $(grep -vc 'the same' "$scratch/log") == 2 ]]
