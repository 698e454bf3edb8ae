# shellcheck shell=bash
# shellcheck disable=SC2154 # common.sh sets root and tools_dir
# Sourced after scripts/common.sh: an environment with the frameworks, and a wheel to test in it.

python_version=3.12

# Prints a Python of that version for uv: the system's, conda-forge's, or else one that uv fetches.
find_python() {
    local prefix=$tools_dir/python-$python_version
    PYENV_VERSION=$python_version uv python find --system "$python_version" 2>/dev/null && return
    if find_conda >/dev/null; then
        [[ -x $prefix/bin/python3 ]] ||
            create_conda_environment "$prefix" "python=$python_version" || return
        echo "$prefix/bin/python3"
    else
        echo "$python_version"
    fi
}

# create_environment FOLDER REQUIREMENTS. uv downloads and unpacks in parallel, which pip does not.
create_environment() {
    local python start=$SECONDS
    echo "Installing ${2#"$root"/} in $1" >&2
    install_packages python3-dev
    python_tools uv "$root/tests/python/installer.txt"
    python=$(find_python)
    quietly uv venv --no-project --clear --python "$python" "$1"
    quietly uv pip install --python "$1" --requirement "$2" \
        --excludes "$root/tests/python/excluded.txt"
    cp "$2" "$1/requirements.txt"
    echo "That took $((SECONDS - start)) s" >&2
}

# Puts an environment with the frameworks on PATH: $CONVTUNE_TEST_ENV as it is, or one of our own.
install_frameworks() {
    local environment=${CONVTUNE_TEST_ENV:-$tools_dir/frameworks}
    local requirements=$root/tests/python/requirements.txt
    if [[ -z ${CONVTUNE_TEST_ENV:-} ]]; then
        cmp -s "$requirements" "$environment/requirements.txt" ||
            create_environment "$environment" "$requirements"
    elif [[ ! -x $environment/bin/python3 ]]; then
        echo "CONVTUNE_TEST_ENV is $environment, which has no bin/python3" >&2
        return 1
    fi
    PATH=$(realpath "$environment")/bin:$PATH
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
    export PYTHONPATH=$folder/site${PYTHONPATH:+:$PYTHONPATH}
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
