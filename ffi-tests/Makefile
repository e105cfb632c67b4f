# Builds and runs clients of libdarknet.so in C, C++ and Python.
#
#   make -C ffi-tests BUILT=/folder/with/libdarknet.so/and/darknet PYTHON=/path/to/python
#
# That Python needs the packages of tools/requirements.txt.
# The parts are `c`, `leaks`, `cpp` and `python`.

ROOT := $(abspath ..)
BUILT ?= $(ROOT)
PYTHON ?= python3
OUT ?= $(ROOT)/build/ffi-tests

LIBRARY := $(abspath $(BUILT))/libdarknet.so
PROJECT := $(OUT)/project
WEIGHTS := $(PROJECT)/backup/tiny_final.weights
HEADERS := $(wildcard $(ROOT)/include/*.h*) c/check.h
FLAGS := -O1 -g -Wall -Wextra -Werror -pthread -I$(ROOT)/include
LINK := -L$(dir $(LIBRARY)) -ldarknet -lm
SANITIZE := -fsanitize=address -fno-omit-frame-pointer
HAS_OPENCV := $(shell pkg-config --exists opencv4 && echo yes)

export LD_LIBRARY_PATH := $(dir $(LIBRARY))$(if $(LD_LIBRARY_PATH),:$(LD_LIBRARY_PATH))

C_CLIENTS := predict modern images files failures threads jobs endurance

# Runs a client in the project's folder, and shows its output only if it fails.
run = @cd $(PROJECT) && if $(2) $(OUT)/$(1) >$(OUT)/$(1).log 2>&1; then echo "ok $(1)"; \
	else cat $(OUT)/$(1).log; echo "FAILED $(1)"; exit 1; fi

.PHONY: all c leaks cpp python
.SECONDARY:
.DELETE_ON_ERROR:
.NOTPARALLEL:

all: c leaks cpp python
c: $(C_CLIENTS:%=run-%)
leaks: $(C_CLIENTS:%=run-%-sanitized)
cpp: run-detector-sanitized

python: $(WEIGHTS)
	DARKNET_LIBRARY=$(LIBRARY) DARKNET_TEST_PROJECT=$(PROJECT) PYTHONPATH=$(ROOT)/python \
		$(PYTHON) -m pytest -q -rs --tb=short -p no:cacheprovider python

# Turns off glibc's per-thread caches and arenas, so that the count of heap bytes in use is exact.
EXACT_HEAP := glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1:glibc.pthread.stack_cache_size=0
run-%: $(OUT)/% $(WEIGHTS)
	$(call run,$*,GLIBC_TUNABLES=$(EXACT_HEAP) ASAN_OPTIONS=detect_leaks=1)

ifeq ($(HAS_OPENCV),yes)
cpp: run-video run-frames
else
cpp:
	@echo "SKIPPED video and frames: they need OpenCV's headers"
endif

# The first client makes the model that the others use.
$(WEIGHTS): $(OUT)/train make_project.py $(LIBRARY)
	rm -rf $(PROJECT)
	$(PYTHON) make_project.py $(PROJECT)
	$(call run,train)
	cd $(PROJECT) && $(dir $(LIBRARY))darknet export modern.cfg backup/modern_final.weights \
		modern.safetensors -names tiny.names

$(OUT)/%: c/%.c $(HEADERS) | $(OUT)
	$(CC) -std=gnu11 $(FLAGS) $< -o $@ $(LINK)

$(OUT)/%-sanitized: c/%.c $(HEADERS) | $(OUT)
	$(CC) -std=gnu11 $(FLAGS) $(SANITIZE) -DSANITIZED $< -o $@ $(LINK)

$(OUT)/detector-sanitized: cpp/detector.cpp $(HEADERS) | $(OUT)
	$(CXX) -std=c++11 $(FLAGS) $(SANITIZE) $< -o $@ $(LINK)

$(OUT)/video $(OUT)/frames: $(OUT)/%: cpp/%.cpp $(HEADERS) | $(OUT)
	$(CXX) -std=c++11 $(FLAGS) -DOPENCV -DTRACK_OPTFLOW $< -o $@ $(LINK) -Wl,--as-needed \
		$(patsubst -I%,-isystem %,$(shell pkg-config --cflags --libs opencv4))

$(OUT):
	mkdir -p $@
