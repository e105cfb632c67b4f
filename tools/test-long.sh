#!/bin/sh
# What `make test-long` runs. It takes hours.
# shellcheck disable=SC2086,SC2154
set -eu
. tools/test-environment.sh

step "A million images and two hundred kills"
cargo test $release --lib -- --ignored a_million_lines
cargo test $release --test cli -- --ignored two_hundred_kills

step "Accuracy on real data, and every Darknet cfg"
cargo build $release
DARKNET_BUILT=$built "$python" -m pytest -v -rs tests/peers/long_*.py

step "The budget against the measured peak, and the soak"
"$python" tools/soak/budget.py "$built/darknet"
"$python" tools/soak/crowd.py "$built/darknet"
"$python" tools/soak/soak.py "$built/darknet" --plot build/soak.png

step "The CUDA kernels for every architecture"
! $has_cuda || DARKNET_CUDA_ARCHS='' cargo check $checked

step "Fuzzing"
fuzz/run
