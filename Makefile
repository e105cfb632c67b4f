GPU=0
CUDNN=0
CUDNN_HALF=0
OPENCV=0
AVX=0
OPENMP=0
LIBSO=0
ZED_CAMERA=0
MPI=0

# Those are Darknet's switches: edit them here, or pass them to make. Notebooks edit them with sed,
# so they keep Darknet's lines, and nothing below spells one with its value.
#
# GPU needs nvcc, and MPI needs Open MPI's headers. CUDNN_HALF trains in mixed precision.
# OpenCV is used whenever it can be built against. A 1 insists on it, and a 0 on make's command line
# leaves it out. AVX, OPENMP, LIBSO and CUDNN need no switch: the instruction set and cuDNN are found
# when the program starts, and threads and the library are always there.

PREFIX ?= /usr/local
# A notebook's PATH is older than the Rust that one of its cells installed.
export PATH := $(PATH):$(or $(CARGO_HOME),$(HOME)/.cargo)/bin
CARGO ?= $(shell PATH="$(PATH)" command -v cargo || echo cargo)
CARGO_TARGET_DIR ?= target
PYTHON := .venv/bin/python
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
RUST_VERSION := $(shell sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
BUILT := $(CARGO_TARGET_DIR)/release

SWITCHES := GPU CUDNN CUDNN_HALF OPENCV AVX OPENMP LIBSO ZED_CAMERA MPI
ON := $(foreach name,$(SWITCHES),$(if $(filter 1,$($(name))),$(name)))
MISSPELT := $(strip $(foreach name,$(SWITCHES),$(if $(filter-out 0 1,$($(name))),$(name))))
# For OpenCV, `auto` says the same as the default.
MISSPELT := $(filter-out $(if $(filter auto,$(OPENCV)),OPENCV),$(MISSPELT))
WANTS_OPENCV := $(filter-out 0,$(OPENCV))$(filter file,$(origin OPENCV))
HAS_OPENCV := $(if $(WANTS_OPENCV),$(shell sh tools/has-opencv.sh && echo opencv))
FEATURES := $(strip $(if $(filter GPU,$(ON)),cuda) $(if $(filter MPI,$(ON)),mpi) $(HAS_OPENCV))
OPENCV_NEEDS := OpenCV needs the packages libopencv-dev, clang and libclang-dev

export CARGO_TARGET_DIR
export DARKNET_CUDNN_HALF := $(strip $(CUDNN_HALF))
# The `cust` crate insists on a libcuda to link with, but the driver is loaded at run time.
export CUDA_LIBRARY_PATH := $(abspath build/no-cuda)
NO_CUDA := build/no-cuda/lib64/libcuda.so
# A darknet.py that does not start as ours does is the user's own, and is left alone.
HAS_FOREIGN_MODULE = test -e darknet.py && ! grep -q '^"""Loads python/darknet' darknet.py

.PHONY: all switches-honoured cargo-found install demo test test-dependencies test-long bench soak gpu-check clean
.NOTPARALLEL:

all: switches-honoured cargo-found $(NO_CUDA) backup
	$(CARGO) build --release --locked --features "$(FEATURES)"
	install -m755 $(BUILT)/darknet darknet
	install -m755 $(BUILT)/libdarknet.so libdarknet.so
	@$(HAS_FOREIGN_MODULE) || install -m644 python/checkout_module.py darknet.py

switches-honoured:
ifneq ($(MISSPELT),)
	$(error $(MISSPELT) must be 0 or 1)
endif
ifneq ($(filter 1,$(ZED_CAMERA) $(ZED_CAMERA_v2_8)),)
	$(error the ZED camera is unsupported; set ZED_CAMERA to 0)
endif
ifneq ($(filter GPU,$(ON)),)
	@PATH="$$PATH:$$CUDA_HOME/bin:/usr/local/cuda/bin" command -v "$${NVCC:-nvcc}" >/dev/null || { echo \
	"error: GPU is 1, but there is no nvcc; install CUDA 12 or later, or set NVCC or CUDA_HOME, or set \
	GPU, CUDNN and CUDNN_HALF to 0" >&2; exit 1; }
else ifneq ($(filter CUDNN%,$(ON)),)
	$(error $(firstword $(filter CUDNN%,$(ON))) is 1, which needs GPU to be 1 too; for the CPU, set it to 0)
endif
ifeq ($(HAS_OPENCV),)
	$(if $(filter OPENCV,$(ON)),$(error OPENCV is 1, but $(OPENCV_NEEDS); install them, or set it to 0))
	$(if $(WANTS_OPENCV),@echo "note: $(OPENCV_NEEDS); this build has no video or windows" >&2)
endif

backup:
	test -L $@ || mkdir $@

cargo-found:
	@command -v $(firstword $(CARGO)) >/dev/null || { echo "error: $(firstword $(CARGO)) was not found; \
	install Rust $(RUST_VERSION) or later from https://rustup.rs. Under sudo, run make as yourself first" >&2; exit 1; }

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
	install -D -m644 -t "$(DESTDIR)$(PREFIX)/lib/cmake/darknet" include/darknet-config.cmake
	sed 's|@VERSION@|$(VERSION)|' include/darknet-config-version.cmake.in \
		> "$(DESTDIR)$(PREFIX)/lib/cmake/darknet/darknet-config-version.cmake"

demo: all
	$(CARGO) run --release --locked --features "$(FEATURES)" --example shapes -- demo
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
	rm -rf $(addprefix build/,no-cuda cuda wheels gpu-check ffi-tests demo.log soak.png)
	@$(HAS_FOREIGN_MODULE) || rm -f darknet.py
