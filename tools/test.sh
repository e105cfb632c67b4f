#!/bin/sh
# What `make test` runs.
# shellcheck disable=SC2086,SC2154
set -eu
. tools/test-environment.sh

# Only the tests that say so get the reference data, so that the others cannot come to need it.
cargo_test() {
    DARKNET_SHARED=/nonexistent cargo test "$@"
    if [ -d "${DARKNET_SHARED:-../shared}" ]; then
        cargo test "$@" -- --ignored reference_data_
    else
        skip "the comparisons with Darknet: DARKNET_SHARED names no folder of reference data"
    fi
}

step "Linters"
cargo fmt --all --check
rustfmt --edition 2024 --check fuzz/main.rs tools/bench/peak.rs
"$python" -m ruff check
"$python" -m ruff format --check
"$python" -m mypy
"$python" -m mypy tools/neon_spills.py
for tool in bench soak gpu-check; do
    MYPYPATH=tools/bench "$python" -m mypy tools/$tool
done
for build in --locked "$checked" "$release"; do
    cargo clippy $build --workspace --all-targets -- -D warnings
done
cargo check --locked --examples --manifest-path fuzz/Cargo.toml --target-dir "${CARGO_TARGET_DIR:-target}"

step "With overflow checks, pure-Rust images, CUDA and MPI"
cargo_test $checked --workspace --lib --test cli
if $has_cuda; then
    step "The CUDA backend on the test double"
    tests/cuda-double/check.sh $checked --workspace
    step "The real cuDNN's engines, and the kernels' registers, for cards that are absent"
    LD_LIBRARY_PATH=$CUDNN_HOME/lib cargo test $checked --workspace --lib --test cli -- --ignored \
        real_cudnn kernels_fit_the_cards_that_run_sm_80
fi

step "The release build, with OpenCV"
cargo_test $release --lib --test cli

step "make demo"
make --no-print-directory demo GPU=0 MPI=0 OPENCV=1 > build/demo.log 2>&1 ||
    { tail -n 20 build/demo.log; exit 1; }
awk '/mean_average_precision/ { map = $NF } END { print "mAP", map; exit !(map > 0.8) }' build/demo.log

step "Clients of the library, and other readers of our files"
make --no-print-directory -C ffi-tests BUILT="$built" PYTHON="$python"
DARKNET_BUILT=$built "$python" -m pytest -q -rs tests/peers
