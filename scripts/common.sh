# shellcheck shell=bash
# Sourced by the other scripts. Everything here writes to standard error only, so that a script's
# standard output is that of the program it runs.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools_dir=${XDG_CACHE_HOME:-${HOME:-/tmp}/.cache}/convtune-dev

# shellcheck disable=SC2034 # for the scripts that source this one
build_packages=(gcc g++ libc6-dev cmake ninja-build libopenblas-openmp-dev)

# install_packages PACKAGE...: installs the Debian or Ubuntu packages that are missing.
install_packages() {
    local package missing=() sudo=()
    if ! command -v dpkg-query >/dev/null; then
        echo "Not Debian or Ubuntu, so install the equivalents of these yourself: $*" >&2
        return
    fi
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || sudo=(sudo)
    echo "Installing ${missing[*]}" >&2
    local install=("${sudo[@]}" env DEBIAN_FRONTEND=noninteractive
        apt-get install -y --no-install-recommends "${missing[@]}")
    mkdir -p "$tools_dir"
    # Stages of scripts/test run side by side, and the first to need the lists fetches them.
    (
        flock 9
        quietly "${install[@]}" 2>/dev/null ||
            { quietly "${sudo[@]}" apt-get update && quietly "${install[@]}"; }
    ) 9>"$tools_dir/apt.lock"
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1 </dev/null) || {
        echo "$output" >&2
        return 1
    }
}

# in_spare_time COMMAND...: for work with no deadline, which then holds up no test that has one.
in_spare_time() { nice -n 19 "$@"; }

is_full() { [[ ${CONVTUNE_TEST_FULL:-} == 1 ]]; }

# python_tools NAME REQUIREMENTS: puts a virtual environment with those requirements on PATH.
python_tools() {
    local environment=$tools_dir/$1
    if ! cmp -s "$2" "$environment/requirements.txt"; then
        install_packages python3 python3-venv
        echo "Installing ${2#"$root"/}" >&2
        quietly python3 -m venv --clear "$environment"
        quietly "$environment/bin/pip" install -r "$2"
        cp "$2" "$environment/requirements.txt"
    fi
    PATH=$environment/bin:$PATH
}

find_conda() { type -P micromamba || type -P mamba || type -P conda; }

# create_conda_environment FOLDER PACKAGE...: from conda-forge alone.
create_conda_environment() {
    local conda
    if ! conda=$(find_conda); then
        echo "Installing from conda-forge needs micromamba, mamba or conda on PATH." >&2
        return 1
    fi
    quietly "$conda" create --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}"
}

# The CUDA kernels take minutes to compile, so they wait for a driver or an argument that needs them.
wants_cuda() {
    [[ $* == *cuda* || -e /dev/nvidiactl || -e /dev/dxg || ${LD_LIBRARY_PATH:-} == *emulator* ]]
}

# Clang with its OpenMP and sanitizer runtimes.
install_clang() {
    install_packages clang libomp-dev libclang-rt-dev
}

# Older sanitizer runtimes crash at start under the wider randomization of newer kernels.
without_address_randomization() {
    if setarch -R true 2>/dev/null; then
        setarch -R "$@"
    else
        "$@"
    fi
}
