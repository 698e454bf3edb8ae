# shellcheck shell=bash
# Sourced after scripts/common.sh: an environment with the frameworks, and a wheel to test in it.

# Puts the environment on PATH. PyTorch comes from conda-forge where micromamba is at hand, since
# PyPI's brings gigabytes of CUDA libraries.
# shellcheck disable=SC2154 # common.sh sets root and tools_dir
install_frameworks() {
    local environment=$tools_dir/frameworks requirements=$root/tests/python/requirements.txt
    if [[ ! -f $environment/has-torch ]]; then
        echo "Installing PyTorch" >&2
        rm -rf "$environment"
        if command -v micromamba >/dev/null; then
            quietly micromamba create --yes --prefix "$environment" --channel conda-forge \
                python=3.11 pip pytorch-cpu=2.13 torchvision
        else
            install_packages python3 python3-venv python3-dev
            quietly python3 -m venv "$environment"
            quietly "$environment/bin/pip" install --no-compile 'torch==2.13.*' torchvision
        fi
        touch "$environment/has-torch"
    fi
    if ! cmp -s "$requirements" "$environment/requirements.txt"; then
        echo "Installing ${requirements#"$root"/}" >&2
        quietly "$environment/bin/pip" install --no-compile --requirement "$requirements"
        cp "$requirements" "$environment/requirements.txt"
    fi
    PATH=$environment/bin:$PATH
    # Modules are compiled as they are first imported, which is quicker than compiling them all.
    unset PYTHONDONTWRITEBYTECODE
}

# install_package FOLDER [BUILD_DIR]: leaves a wheel in FOLDER, and has this shell's Python import
# it. With BUILD_DIR, a finished Release build, only the extension is compiled.
install_package() {
    local folder=$1 settings=()
    [[ -z ${2:-} ]] || settings=(--config-settings cmake.source-dir=python
        --config-settings "cmake.define.CONVTUNE_PREBUILT=$(realpath "$2")")
    quietly python3 -m pip wheel --no-deps --no-build-isolation --wheel-dir "$folder" \
        --config-settings cmake.define.CONVTUNE_WERROR=ON "${settings[@]}" "$root"
    quietly python3 -m pip install --no-deps --target "$folder/site" "$folder"/convtune-*.whl
    export PYTHONPATH=$folder/site
}

# prepare_package [BUILD_DIR] ARGUMENT...: all of the above, for as long as this shell lasts.
# Sets `wheel`, `build_dir`, and `arguments` to those after BUILD_DIR.
# shellcheck disable=SC2034 # for the scripts that source this one
prepare_package() {
    build_dir=
    if [[ -f ${1:-}/CMakeCache.txt ]]; then
        build_dir=$(realpath "$1")
        shift
    fi
    arguments=("$@")
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    install_packages "${build_packages[@]}" git
    install_frameworks
    install_package "$scratch" "$build_dir"
    wheel=$(echo "$scratch"/convtune-*.whl)
}
