# What the stages of the frameworks source. They use the `python3` on PATH and install nothing in it.
# shellcheck source=scripts/gpu-check.d/common.bash
source "${BASH_SOURCE%/*}/common.bash"
# shellcheck source=scripts/common.sh
source "$ROOT/scripts/common.sh"
# shellcheck source=python/environment.sh
source "$ROOT/python/environment.sh"

# test_on_gpu FRAMEWORK PROBE PYTEST_ARGUMENT...: PROBE is Python that fails without what it needs.
test_on_gpu() {
    local framework=$1 probe=$2 visible
    shift 2
    ((!EMULATED)) || skip "$framework cannot use the emulated GPU"
    IFS=, read -ra visible <<<"${CUDA_VISIBLE_DEVICES:-$(seq -s, 0 "${DEVICE#cuda:}")}"
    export CUDA_VISIBLE_DEVICES=${visible[${DEVICE#cuda:}]}
    python3 -c "import pytest, scikit_build_core; $probe" 2>probe.err ||
        skip "python3 lacks $framework with CUDA, or a tool: $(tail -n 1 probe.err)"
    package=$(mktemp -d)
    trap 'rm -rf "$package"' EXIT
    install_package "$package" "$BUILD"
    CONVTUNE_TEST_DEVICE=cuda python3 -m pytest --quiet --tb=short -p no:cacheprovider "$@"
}
