#!/bin/bash
# Runs the JAX tests on the GPU.
# shellcheck source=scripts/gpu-check.d/frameworks.bash
source "${BASH_SOURCE%/*}/frameworks.bash"

test_on_gpu JAX 'import flax, jax; assert jax.default_backend() == "gpu"' \
    "$ROOT/tests/python/test_jax.py"
