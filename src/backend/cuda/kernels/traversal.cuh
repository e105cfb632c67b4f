// How threads are spread over a tensor. A block's x axis takes a tile of adjacent channels and its
// y axis adjacent pixels. A thread keeps its channels, and visits pixels in a grid-stride loop.
#pragma once

#include "tensor.cuh"

// The most channels in a tile.
constexpr uint32_t TILE = 128;

struct Traversal {
    uint32_t pixels, channels;
    uint32_t vectorized;  // whether every operand allows VectorAccess
    Element element;
};

template <class Body>
DEVICE void with_vectors(Element element, Body body) {
    if (element == BF16) return body(VectorAccess<BF16>{});
    if (element == F16) return body(VectorAccess<F16>{});
    body(VectorAccess<F32>{});
}

// Calls `body` with a VectorAccess if the operands allow it, else with a ScalarAccess.
template <class Body>
DEVICE void with_access(const Traversal& traversal, Body body) {
    if (!traversal.vectorized) return body(ScalarAccess{});
    with_vectors(traversal.element, body);
}

// Whether VectorAccess may read a tensor in runs of `run` channels, and write it if that is all of
// its channels and their padding.
DEVICE bool allows_vectors(const Tensor& tensor, uint32_t run) {
    const uint32_t lanes = tensor.element == F32 ? 4 : 8;
    return uintptr_t(tensor.data) % 16 == 0 && tensor.stride % lanes == 0 && run % lanes == 0;
}

template <class Access>
DEVICE uint32_t first_channel_of_thread(Access) {
    return (blockIdx.x * blockDim.x + threadIdx.x) * Access::Values::COUNT;
}

DEVICE uint32_t thread_in_block() { return threadIdx.y * blockDim.x + threadIdx.x; }

// Calls `body(access, pixel, channel)` for each of this thread's pixels.
template <class Access, class Body>
DEVICE void for_each(Access access, const Traversal& traversal, Body body) {
    const uint32_t channel = first_channel_of_thread(access);
    if (channel >= traversal.channels) return;
    const uint32_t step = gridDim.y * blockDim.y;
    for (uint32_t pixel = blockIdx.y * blockDim.y + threadIdx.y; pixel < traversal.pixels;
         pixel += step) {
        body(access, pixel, channel);
    }
}

template <class Body>
DEVICE void for_each(const Traversal& traversal, Body body) {
    with_access(traversal, [&](auto access) { for_each(access, traversal, body); });
}

// The order in which pixels are visited. A reduction runs DESCENDING: the last pixels are still
// cached from the previous kernel, and the first pixels stay cached for the next.
enum Order { ASCENDING, DESCENDING };

// Calls `use(pixel, fetch(pixel))` for this thread's pixels, with DEPTH fetches under way at once.
// All threads call `prepare()` before any use, so that its loads overlap the first fetches.
template <uint32_t DEPTH, Order ORDER, class Access, class Fetch, class Prepare, class Use>
DEVICE void stream(Access access, const Traversal& traversal, Fetch fetch, Prepare prepare,
                   Use use) {
    const uint32_t end =
        first_channel_of_thread(access) < traversal.channels ? traversal.pixels : 0;
    const uint32_t step = gridDim.y * blockDim.y * DEPTH;
    const auto pixel = [&](uint32_t n) { return ORDER == ASCENDING ? n : end - 1 - n; };
    uint32_t n = blockIdx.y * blockDim.y * DEPTH + threadIdx.y;
    decltype(fetch(0)) fetched[DEPTH] = {};
    const auto fetch_all = [&] {
#pragma unroll
        for (uint32_t i = 0; i < DEPTH; ++i) {
            const uint32_t next = n + i * blockDim.y;
            fetched[i] = fetch(pixel(next < end ? next : n));
        }
    };
    if (n < end) fetch_all();
    prepare();
    while (n < end) {
#pragma unroll
        for (uint32_t i = 0; i < DEPTH; ++i) {
            if (n + i * blockDim.y < end) use(pixel(n + i * blockDim.y), fetched[i]);
        }
        n += step;
        if (n < end) fetch_all();
    }
}

template <uint32_t DEPTH, Order ORDER, class Access, class Fetch, class Use>
DEVICE void stream(Access access, const Traversal& traversal, Fetch fetch, Use use) {
    stream<DEPTH, ORDER>(access, traversal, fetch, [] {}, use);
}

template <class Raw>
struct Both {
    Raw first, second;
};

// Evaluates `compute(channel)` once per block, and puts this thread's results into `x` and `y`.
template <class Access, class Compute>
DEVICE void per_channel(Access, const Traversal& traversal, float2 (&shared)[TILE], Compute compute,
                        typename Access::Values& x, typename Access::Values& y) {
    const uint32_t tile = blockDim.x * x.COUNT, thread = thread_in_block();
    if (thread < tile) {
        const uint32_t channel = blockIdx.x * tile + thread;
        shared[thread] = channel < traversal.channels ? compute(channel) : float2{0.0f, 0.0f};
    }
    __syncthreads();
    FOR_LANES(lane, x) {
        x[lane] = shared[threadIdx.x * x.COUNT + lane].x;
        y[lane] = shared[threadIdx.x * x.COUNT + lane].y;
    }
}

// Partial sums: two for each channel from each row of blocks. They are added in a fixed order.
struct Partials {
    float2* sums;
    uint32_t rows, channels;

    using Shared = float2[THREADS * 8];

    // Sums `x` and `y` over this block's rows of threads, and calls `use(channel, sums)` for each
    // channel of its tile.
    template <class Values, class Use>
    static DEVICE void sum_rows(Shared& shared, const Values& x, const Values& y, Use use) {
        const uint32_t tile = blockDim.x * x.COUNT, thread = thread_in_block();
        FOR_LANES(lane, x) shared[lane * THREADS + thread] = float2{x[lane], y[lane]};
        __syncthreads();
        if (thread >= tile) return;
        use(blockIdx.x * tile + threadIdx.x * x.COUNT + threadIdx.y,
            add_up(shared + threadIdx.y * THREADS + threadIdx.x, blockDim.y, blockDim.x));
    }

    // Writes this block's partial sums of `x` and `y`.
    template <class Values>
    DEVICE void write(Shared& shared, const Values& x, const Values& y) const {
        sum_rows(shared, x, y, [&](uint32_t channel, float2 sum) {
            if (channel < channels) sums[size_t(blockIdx.y) * channels + channel] = sum;
        });
    }

    // This block's row, for sums of single floats, of which each two count as a channel.
    DEVICE float* floats_of_block() const { return &sums[size_t(blockIdx.y) * channels].x; }

    // Calls `use(channel, total)` once for each channel. A block's columns are channels.
    template <class Use>
    DEVICE void total(Use use) const {
        __shared__ float2 shared[THREADS];
        const uint32_t channel = blockIdx.x * blockDim.x + threadIdx.x;
        if (channel < channels && threadIdx.y < rows) {
            const uint32_t count = (rows - threadIdx.y + blockDim.y - 1) / blockDim.y;
            const float2* first = sums + size_t(threadIdx.y) * channels + channel;
            shared[thread_in_block()] = add_up(first, count, blockDim.y * channels);
        }
        __syncthreads();
        if (channel < channels && threadIdx.y == 0) {
            use(channel,
                add_up(shared + threadIdx.x, rows < blockDim.y ? rows : blockDim.y, blockDim.x));
        }
    }

    static DEVICE float2 add_up(const float2* first, uint32_t count, uint32_t stride) {
        float2 sum{0.0f, 0.0f};
#pragma unroll 8
        for (uint32_t i = 0; i < count; ++i) {
            const float2 term = first[size_t(i) * stride];
            sum.x += term.x;
            sum.y += term.y;
        }
        return sum;
    }
};

// Calls `body(index)` for this thread's share of `count` items, in a grid of one dimension.
template <class Body>
DEVICE void for_each_index(size_t count, Body body) {
    const size_t step = size_t(gridDim.x) * blockDim.x;
    for (size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += step) body(i);
}

// Where one launch covers many tensors, finds this block's in a table sorted by `first_block`.
template <class Entry>
DEVICE const Entry& entry_of_block(const Entry* table, uint32_t entries) {
    uint32_t low = 0, high = entries;
    while (high - low > 1) {
        const uint32_t middle = (low + high) / 2;
        if (table[middle].first_block <= blockIdx.x) {
            low = middle;
        } else {
            high = middle;
        }
    }
    return table[low];
}

// The number of floats that each block of such a launch handles.
constexpr uint32_t BLOCK_FLOATS = 4096;
