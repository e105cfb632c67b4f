#!/bin/sh
# Builds, in the folder named, all that the checks need on a GPU machine with no Rust or network.
# The golden cases and BCCD come from $DARKNET_SHARED (by default ../shared), if it exists.
set -eu
folder=${1:?usage: build.sh FOLDER}
shared=${DARKNET_SHARED:-../shared}

# Runs cargo, and copies the program that it built.
build() {
    name=$1
    shift
    program=$(${CARGO:-cargo} "$@" --release --locked --features cuda \
        --message-format json-render-diagnostics | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')
    test -n "$program"
    strip -o "$folder/$name" "$program"
}

mkdir -p "$folder/shared/modern"
build darknet build --bin darknet
build tests test --lib --no-run
cp tools/gpu-check/*.py tools/bench/cfg.py tools/bench/torch_model.py "$folder"
cp cfg/yolov4-tiny.cfg cfg/yolov4.cfg cfg/yolo11.cfg "$folder"
if [ -d "$shared" ]; then
    cp -R --no-preserve=mode "$shared/golden" "$shared/data/bccd" "$shared/accuracy" "$folder/shared"
    cp -R --no-preserve=mode "$shared/modern/golden" "$folder/shared/modern"
else
    echo "warning: no $shared, so the golden cases and the training runs will be skipped" >&2
fi
echo "Copy $folder ($(du -sm "$folder" | cut -f1) MiB) to a GPU machine, and run: python3 check.py"
