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

if $has_cuda; then
    step "Every cfg in the real cuDNN and every kernel, for five cards"
    LD_LIBRARY_PATH=$CUDNN_HOME/lib cargo test $checked --workspace --lib -- --ignored --nocapture \
        every_cfg_has_engines_on_every_card kernels_fit_every_card
    step "The CUDA kernels for every architecture"
    DARKNET_CUDA_ARCHS='' cargo check $checked
fi

step "The NEON kernels, under emulation"
sh tools/test-neon.sh

step "Fuzzing"
fuzz/run
