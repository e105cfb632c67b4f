# Read by test.sh and test-long.sh: where the test dependencies are, and the two builds.
# shellcheck shell=sh disable=SC2034

python=$PWD/.venv/bin/python
built=$(realpath -m "${CARGO_TARGET_DIR:-target}/release")
[ -n "${NVCC:-}" ] || [ ! -x build/cuda/bin/nvcc ] || export NVCC="$PWD/build/cuda/bin/nvcc"
export CUDNN_HOME="$PWD/build/wheels/nvidia/cudnn"
export DARKNET_CUDA_ARCHS="${DARKNET_CUDA_ARCHS:-80}"

# Says that some tests cannot run here. That is a failure where nothing may be skipped.
skip() {
    echo "SKIPPED $1" >&2
    [ "${DARKNET_REQUIRE_SHARED:-}" != 1 ]
}

# What `make` builds, and a build with overflow checks, the other image decoders and the other features.
release="--release --locked --features opencv"
checked="--locked --features mpi"
has_cuda=false
if [ -n "${NVCC:-}" ]; then
    has_cuda=true
    checked="$checked,cuda"
else
    skip "the CUDA tests: they need micromamba, or NVCC"
fi

step() {
    printf '\n== %s (%s)\n' "$1" "$(date +%T)"
}
