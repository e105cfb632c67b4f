# Darknet's switches. Edit them here, or pass them to make.
GPU=0
CUDNN=0
CUDNN_HALF=0
OPENCV=auto
AVX=0
OPENMP=0
LIBSO=0
MPI=0

# GPU needs nvcc, and MPI needs Open MPI's headers. CUDNN_HALF trains in mixed precision.
# OpenCV is used whenever it can be built against, unless it is switched off with 0.
# The others change nothing: cuDNN and the CPU's instruction set are found when the program
# starts, and threads and the library are always there.

PREFIX ?= /usr/local
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
PYTHON := .venv/bin/python
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
RUST_VERSION := $(shell sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
BUILT := $(CARGO_TARGET_DIR)/release

HAS_OPENCV = $(shell sh tools/has-opencv.sh && echo 1)
FEATURES := $(if $(filter 1,$(GPU)),cuda) $(if $(filter 1,$(MPI)),mpi)
ifneq ($(OPENCV),0)
  FEATURES += $(if $(HAS_OPENCV),opencv)
endif

export CARGO_TARGET_DIR
export DARKNET_CUDNN_HALF := $(CUDNN_HALF)
# The `cust` crate insists on a libcuda to link with, but the driver is loaded at run time.
export CUDA_LIBRARY_PATH := $(abspath build/no-cuda)
NO_CUDA := build/no-cuda/lib64/libcuda.so
# A darknet.py that does not start as ours does is the user's own, and is left alone.
HAS_FOREIGN_MODULE = test -e darknet.py && ! grep -q '^"""Loads python/darknet' darknet.py

.PHONY: all cargo-found install demo test test-dependencies test-long bench soak gpu-check clean
.NOTPARALLEL:

all: cargo-found $(NO_CUDA)
	@test "$(OPENCV)" = 0 || test -n "$(filter opencv,$(FEATURES))" || echo "warning: OpenCV needs \
	libopencv-dev, clang and libclang-dev; building without it, so without video and windows" >&2
	$(CARGO) build --release --locked --features "$(strip $(FEATURES))"
	install -m755 $(BUILT)/darknet darknet
	install -m755 $(BUILT)/libdarknet.so libdarknet.so
	@$(HAS_FOREIGN_MODULE) || install -m644 python/checkout_module.py darknet.py

cargo-found:
	@command -v $(firstword $(CARGO)) >/dev/null || { echo "error: $(firstword $(CARGO)) is not on the \
	PATH; install Rust $(RUST_VERSION) or later from https://rustup.rs, and add ~/.cargo/bin to the \
	PATH. Under sudo, run make as yourself first" >&2; exit 1; }

$(NO_CUDA):
	mkdir -p $(@D) && echo '/* empty */' > $@

# It installs what `make` left, so that `sudo make install` needs neither cargo nor the switches.
install: $(if $(and $(wildcard darknet),$(wildcard libdarknet.so)),,all)
	install -D -m755 darknet "$(DESTDIR)$(PREFIX)/bin/darknet"
	install -D -m755 libdarknet.so "$(DESTDIR)$(PREFIX)/lib/libdarknet.so"
	install -D -m644 -t "$(DESTDIR)$(PREFIX)/include" include/*.h include/*.hpp
	install -d "$(DESTDIR)$(PREFIX)/lib/pkgconfig"
	sed 's|@PREFIX@|$(PREFIX)|; s|@VERSION@|$(VERSION)|' include/darknet.pc.in \
		> "$(DESTDIR)$(PREFIX)/lib/pkgconfig/darknet.pc"

demo: all
	$(CARGO) run --release --locked --features "$(strip $(FEATURES))" --example shapes -- demo
	rm -rf demo/backup
	cd demo && ../darknet detector train shapes.data shapes.cfg -map -dont_show -seed 1
	cd demo && ../darknet detector test shapes.data shapes.cfg backup/shapes_final.weights \
		images/0.jpg -dont_show
	@echo "The prediction is in demo/predictions.jpg, and the course of training in demo/chart.png."

test-dependencies: cargo-found $(NO_CUDA)
	sh tools/install-test-dependencies.sh

test: test-dependencies
	sh tools/test.sh

test-long: test-dependencies
	sh tools/test-long.sh

bench: all
	sh tools/install-python.sh tools/bench/requirements.txt
	$(PYTHON) tools/bench/bench.py ./darknet $(ARGS)

soak: all
	sh tools/install-python.sh tools/requirements.txt
	$(PYTHON) tools/soak/soak.py ./darknet $(ARGS)

gpu-check: cargo-found $(NO_CUDA)
	tools/gpu-check/build.sh build/gpu-check

clean:
	$(CARGO) clean
	rm -f darknet libdarknet.so
	@# Darknet's own guide puts data sets under build/, so only what is ours goes.
	rm -rf $(addprefix build/,no-cuda cuda cudnn gpu-check ffi-tests demo.log soak.png)
	@$(HAS_FOREIGN_MODULE) || rm -f darknet.py
