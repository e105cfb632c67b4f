// Runs a kernel's grid on the host: blocks in turn, and a fiber for each thread of a block.
#pragma once

#include <cstdint>
#include <functional>

namespace grid {

struct Extent {
    uint32_t x, y, z;

    uint64_t count() const { return uint64_t(x) * y * z; }
};

extern Extent gridDim, blockDim, blockIdx, threadIdx;
// How many threads of the last grid have waited for the kernel before.
extern uint64_t awaiting_threads;

// A kernel with its arguments.
using Body = std::function<void()>;

struct Kernel {
    const char* name;
    // From `__launch_bounds__`.
    uint32_t most_threads;
    // Copies the arguments of a launch.
    Body (*bind)(void** arguments);
};

// Null if there is none of that name.
const Kernel* find_kernel(const char* name);

// Blocks and threads go up on some launches and down on others, so that a race changes the result.
void run(const Body& body, Extent blocks, Extent threads);

void barrier(const char* file, int line);

}  // namespace grid
