#!/bin/bash
# Compares what each PTX wrapper does on this device with what the emulator says it does.
# shellcheck source=scripts/gpu-check.d/common.bash
source "${BASH_SOURCE%/*}/common.bash"

if ((!PREBUILT)) && ! cmake --build "$BUILD" --parallel "$(nproc)" \
    --target emulator convtune-conformance >build.log 2>&1; then
    tail -n 60 build.log
    exit 1
fi
[[ -x $BUILD/bin/convtune-conformance && -e $BUILD/emulator/libcuda.so.1 ]] ||
    skip "$BUILD lacks the targets emulator and convtune-conformance."

index=${DEVICE#cuda:}
convtune-conformance "$index" >cases.txt
[[ -s cases.txt ]] || skip "This device has none of these instructions."

# Each case has its own process, which a fault or a hang ends.
failed=0
while read -r name; do
    env -u CUDA_VISIBLE_DEVICES LD_LIBRARY_PATH="$BUILD/emulator" CONVTUNE_EMULATOR_ARCH=90 \
        convtune-conformance 0 "$name" >"$name.emulator"
    verdict="the same $(wc -l <"$name.emulator") words"
    if ! timeout --foreground -k 5 20 convtune-conformance "$index" "$name" >"$name.device"; then
        verdict="FAILED or hung" failed=1
    elif ! diff "$name.emulator" "$name.device" >"$name.diff" || [[ ! -s $name.device ]]; then
        verdict="DIFFERS: see $name.diff" failed=1
    fi
    printf '%-18s %s\n' "$name" "$verdict"
done <cases.txt
exit $failed
