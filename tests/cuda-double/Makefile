# Builds stand-ins for libcuda, cuDNN and NCCL, which run the kernels on the host.
# It needs the headers of the CUDA toolkit and of cuDNN 9, but neither's libraries.

OUT ?= ../../target/cuda-double
NVCC ?= $(or $(shell command -v nvcc),$(or $(CUDA_HOME),/usr/local/cuda)/bin/nvcc)
CUDA := $(dir $(realpath $(shell command -v $(NVCC))))..
CUDNN_HOME ?= /usr
KERNELS ?= ../../src/backend/cuda/kernels

INCLUDES := $(wildcard $(CUDA)/include $(CUDA)/targets/*/include $(CUDNN_HOME)/include)
FLAGS := -std=c++20 -fPIC -Wall -Wextra -Werror -MMD -MP $(addprefix -idirafter ,$(INCLUDES))
DRIVER := $(OUT)/libcuda.so.1
LINK = $(CXX) -shared -Wl,-soname,$(@F),-z,defs -o $@ $^
# What cuDNN loads when it is first used. The product only checks that they can be loaded.
CUDNN_PARTS := $(OUT)/libcublasLt.so.12 \
    $(patsubst %,$(OUT)/libcudnn_%.so.9,graph engines_precompiled engines_runtime_compiled heuristic)

all: $(DRIVER) $(CUDNN_PARTS) $(OUT)/libcudnn.so.9 $(OUT)/libnccl.so.2 $(OUT)/self-test

$(DRIVER): $(addprefix $(OUT)/,kernels.o driver.o streams.o machine.o memory.o grid.o)
	$(LINK) -fsanitize=alignment -Wl,-Bsymbolic

$(OUT)/libcudnn.so.9: $(addprefix $(OUT)/,cudnn.o descriptor.o convolution.o) $(DRIVER)
	$(LINK)

$(CUDNN_PARTS): | $(OUT)
	$(LINK) -x c++ /dev/null

$(OUT)/libnccl.so.2: $(OUT)/nccl.o $(DRIVER)
	$(LINK)

$(OUT)/self-test: $(OUT)/self_test.o $(DRIVER)
	$(CXX) -o $@ $^

$(OUT)/%.o: %.cpp | $(OUT)
	$(CXX) $(FLAGS) -c -o $@ $<

$(OUT)/convolution.o: FLAGS += -O2
# Fibers jump between stacks, which both of these protections take for an attack.
$(OUT)/grid.o: FLAGS += -O2 -U_FORTIFY_SOURCE -fcf-protection=none

# The card faults on a misaligned access, and so must the host. GCC 12 misses uses in generic lambdas.
$(OUT)/kernels.o: FLAGS += -O1 -Ishim -I$(KERNELS) -I$(OUT) -fno-strict-aliasing -fno-semantic-interposition \
    -fvisibility=hidden -Wno-unknown-pragmas -Wno-unused-but-set-variable -fsanitize=alignment,bounds -fno-sanitize-recover
$(OUT)/kernels.o: $(OUT)/entries.inc

# One `ENTRY(name, most threads)` for each kernel.
$(OUT)/entries.inc: $(wildcard $(KERNELS)/* $(KERNELS)/../../../objective/*/*.cuh) Makefile | $(OUT)
	$(CXX) -E -P -x c++ -Ishim $(KERNELS)/kernels.cu | \
	    sed -nE 's/.*__global__ void __launch_bounds__\(([^,)]*)[^)]*\) *(\w+)\(.*/ENTRY(\2, \1)/p' > $@

$(OUT):
	mkdir -p $@

.PHONY: all
.DELETE_ON_ERROR:
-include $(wildcard $(OUT)/*.d)
