#!/bin/sh
# Runs the CPU kernels' tests for 64-bit Arm under emulation, and checks their inner loops.
# It needs Debian or Ubuntu, and rustup.
# shellcheck disable=SC2086
set -eu
target=aarch64-unknown-linux-gnu

if ! command -v qemu-aarch64 >/dev/null || ! command -v aarch64-linux-gnu-g++ >/dev/null; then
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update -qq
    $sudo apt-get install -y -qq --no-install-recommends qemu-user g++-aarch64-linux-gnu
fi
rustup target add $target

export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -L /usr/aarch64-linux-gnu"
build="--release --locked --target $target"
cargo test $build -p darknet-cpu
cargo test $build --lib tests::cpu
if [ -d "${DARKNET_SHARED:-../shared}" ]; then
    cargo test $build --lib -- --ignored every_kernel_set
fi
cargo rustc $build -p darknet-cpu --lib -- -Csymbol-mangling-version=v0
python3 tools/neon_spills.py "${CARGO_TARGET_DIR:-target}/$target/release/libdarknet_cpu.rlib"
