#!/bin/sh
# Builds, in the folder named, all that the checks need on a GPU machine with no Rust or network.
# The reference vectors and BCCD come from $DARKNET_SHARED (by default ../shared), if it exists.
set -eu
folder=${1:?usage: build.sh FOLDER}
shared=${DARKNET_SHARED:-../shared}

# Runs cargo, and packs the program that it built.
build() {
    name=$1
    shift
    program=$(${CARGO:-cargo} "$@" --release --locked --features cuda \
        --message-format json-render-diagnostics | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')
    test -n "$program"
    strip -o "$folder/$name" "$program"
    gzip -f "$folder/$name"
}

rm -rf "$folder/shared" "$folder"/*.py
mkdir -p "$folder/shared/modern" "$folder/shared/models"
build darknet build --bin darknet
build tests test --lib --no-run
cp tools/gpu-check/*.py tools/bench/cfg.py tools/bench/torch_*.py "$folder"
{
    echo "Darknet $(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)," \
        "commit $(git describe --always --dirty 2>/dev/null || echo unknown)"
    PATH="$PATH:${CUDA_HOME:-/usr/local/cuda}/bin" "${NVCC:-nvcc}" --version | grep release
} > "$folder/build.txt"
cp cfg/yolov4-tiny.cfg cfg/yolov4.cfg cfg/yolo11.cfg "$folder"
if [ -d "$shared" ]; then
    cp -R --no-preserve=mode "$shared/golden" "$shared/data/bccd" "$shared/accuracy" "$folder/shared"
    cp -R --no-preserve=mode "$shared/modern/golden" "$folder/shared/modern"
    cp -R --no-preserve=mode "$shared/models/yolo-fastest-1.1" "$folder/shared/models"
else
    echo "warning: no $shared, so the reference vectors and the training runs will be skipped" >&2
fi
echo "Copy $folder ($(du -sm "$folder" | cut -f1) MiB) to a GPU machine, and run: python3 check.py"
