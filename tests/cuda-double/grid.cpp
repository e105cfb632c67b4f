// Runs blocks in turn, with fibers for the threads that wait at barriers.
#include "grid.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <vector>

#include "machine.h"

namespace grid {

Extent gridDim, blockDim, blockIdx, threadIdx;
uint64_t awaiting_threads;

namespace {

constexpr size_t STACK_BYTES = 64 << 10;
constexpr size_t GUARD_BYTES = 4 << 10;

using Jump = void* [5];

// A fiber runs one thread after another, until one of them waits at a barrier.
struct Fiber {
    Jump resume;
    Extent thread;
    const char* file;
    int line;  // of the barrier that it waits at, or 0
};

Jump scheduler;
Fiber* current;
const Body* kernel;
std::vector<Fiber*> idle;
// The threads of the block that have yet to start, and the direction in which they do.
uint32_t unstarted;
bool descending;

[[gnu::noipa, noreturn]] void jump(Jump to) { __builtin_longjmp(to, 1); }

// Twenty times as fast as `swapcontext`, which makes a system call.
[[gnu::noipa]] void transfer(Jump from, Jump to) {
    if (!__builtin_setjmp(from)) jump(to);
}

// The item of an extent after which `left` more are to run.
Extent place(Extent extent, uint64_t left) {
    const uint64_t n = descending ? left : extent.count() - 1 - left;
    return {uint32_t(n % extent.x), uint32_t(n / extent.x % extent.y), uint32_t(n / extent.x / extent.y)};
}

[[noreturn]] void serve() {
    for (;;) {
        while (unstarted > 0) {
            threadIdx = current->thread = place(blockDim, --unstarted);
            (*kernel)();
        }
        current->line = 0;
        transfer(current->resume, scheduler);
    }
}

[[gnu::noipa]] void start_fiber() {
    void* stack = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    machine::require(stack != MAP_FAILED, "the host has no memory for a fiber");
    mprotect(stack, GUARD_BYTES, PROT_NONE);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = stack, .ss_flags = 0, .ss_size = STACK_BYTES};
    makecontext(&context, serve, 0);
    current = new Fiber{};
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

void resume(Fiber* fiber) {
    current = fiber;
    threadIdx = fiber->thread;
    transfer(scheduler, fiber->resume);
}

void run_block() {
    static std::vector<Fiber*> waiting, released;
    const auto settle = [] { (current->line ? waiting : idle).push_back(current); };
    for (unstarted = uint32_t(blockDim.count()); unstarted > 0; settle()) {
        if (idle.empty()) {
            start_fiber();
        } else {
            Fiber* fiber = idle.back();
            idle.pop_back();
            resume(fiber);
        }
    }
    while (!waiting.empty()) {
        const Fiber& first = *waiting.front();
        size_t together = 0;
        for (const Fiber* fiber : waiting) together += fiber->line == first.line;
        machine::require(together == blockDim.count(),
                         "only %zu threads of a block reach the barrier at %s:%d", together, first.file,
                         first.line);
        released.swap(waiting);
        waiting.clear();
        for (Fiber* fiber : released) {
            resume(fiber);
            settle();
        }
    }
}

}  // namespace

void barrier(const char* file, int line) {
    current->file = file;
    current->line = line;
    transfer(current->resume, scheduler);
}

void run(const Body& body, Extent blocks, Extent threads) {
    kernel = &body;
    awaiting_threads = 0;
    gridDim = blocks;
    blockDim = threads;
    descending = machine::coin();
    for (uint64_t left = blocks.count(); left-- > 0;) {
        blockIdx = place(blocks, left);
        run_block();
    }
}

}  // namespace grid
