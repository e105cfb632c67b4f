// The one translation unit of all kernels. It is plain CUDA C++, so that `tests/cuda-double` can
// compile it for the CPU. `abi.rs` mirrors the structs that kernels take as arguments.

#include "../../../objective/kernels.cuh"
#include "attention.cuh"
#include "blend.cuh"
#include "convolution.cuh"
#include "detect.cuh"
#include "dropout.cuh"
#include "engine_check.cuh"
#include "head.cuh"
#include "layout.cuh"
#include "muon.cuh"
#include "normalize.cuh"
#include "pool.cuh"
#include "tiles.cuh"
#include "resize.cuh"
#include "update.cuh"
