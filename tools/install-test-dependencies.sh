#!/bin/sh
# Installs whatever `make test` needs and does not find: Debian's packages for the whole system,
# Python's into .venv, and into build/, NVIDIA's compiler from conda-forge and its cuDNN wheels.
set -eu

packages="g++ pkg-config python3-venv clang libclang-dev libopencv-dev libopenmpi-dev openmpi-bin
    chromium cmake openssl procps time"
# shellcheck disable=SC2086
if ! command -v dpkg >/dev/null; then
    echo "This is not Debian or Ubuntu; install the equivalents of: $packages" >&2
elif [ "$(dpkg-query -W -f '${db:Status-Status}\n' $packages 2>&1 | sort -u)" != installed ]; then
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages
fi

sh tools/install-python.sh tools/requirements.txt

if [ -z "${NVCC:-}" ] && [ ! -x build/cuda/bin/nvcc ]; then
    command -v micromamba >/dev/null || exit 0
    micromamba create --quiet --yes --channel conda-forge --prefix "$PWD/build/cuda" \
        cuda-version=12.9 cuda-nvcc-impl cuda-driver-dev_linux-64
fi

# Not into .venv, where a GPU build would find them in every test.
if ! cmp -s tools/cudnn-requirements.txt build/wheels/requirements.txt; then
    rm -rf build/wheels
    .venv/bin/pip install --quiet --disable-pip-version-check --no-deps --target build/wheels \
        --requirement tools/cudnn-requirements.txt
    cp tools/cudnn-requirements.txt build/wheels/requirements.txt
fi
