#!/bin/sh
# Tests a GPU build without a GPU: the conformance suite, the golden cases and whole training runs.
# The arguments go to `cargo test`, as in `--release --features cuda`. NVCC names the toolkit's
# compiler and CUDNN_HOME the folder above cuDNN's `include`, if they are not in the usual places.
set -eu
cd "$(dirname "$0")/../.."

CUDA_DOUBLE=$(realpath -m "${CARGO_TARGET_DIR:-target}/cuda-double")
export CUDA_DOUBLE GPU_CHECK_CFG=tests/cuda-double/small.cfg
make -s -j2 -C tests/cuda-double OUT="$CUDA_DOUBLE"
LD_LIBRARY_PATH=$CUDA_DOUBLE "$CUDA_DOUBLE/self-test"
cargo test "$@" --lib --test cli --no-run

golden=gpu::golden_cases
if [ ! -d "${DARKNET_SHARED:-../shared}/golden" ] && [ "${DARKNET_REQUIRE_SHARED:-}" != 1 ]; then
    echo "SKIPPED the golden cases on the double: they need the reference data" >&2
    golden=
fi

# cuDNN, the precision, and the tests.
while read -r cudnn precision tests; do
    echo "On the double, with DARKNET_CUDNN=$cudnn DARKNET_PRECISION=$precision:"
    # shellcheck disable=SC2086
    LD_LIBRARY_PATH=$CUDA_DOUBLE DARKNET_CUDNN=$cudnn DARKNET_PRECISION=$precision DARKNET_CUDNN_TRIALS=0 \
        cargo test "$@" --lib -- --ignored $tests < /dev/null
done <<END
1 f32 driver::tests nccl::tests gpu::conformance boxes::gpu_resizes $golden ${golden:+boxes::gpu_finds}
0 f32 gpu::conformance gpu::heads $golden
1 bf16 gpu::conformance boxes::gpu_resizes
0 f16 gpu::conformance
END
cargo test "$@" --test cli -- --ignored cards::double replicas::
