// The driver's devices, contexts, modules and memory.

#include <cstdio>
#include <cstring>

#include "grid.h"
#include "machine.h"

using namespace machine;

namespace {

constexpr uint32_t FATBIN_MAGIC = 0xba55ed50;
// Few multiprocessors, so that even small tensors make each thread take several steps.
constexpr int MULTIPROCESSORS = 2;

struct Module {
    Device* device;
};

struct Function {
    const Module* module;
    const grid::Kernel* kernel;
};

bool started;
thread_local std::vector<Device*> contexts;
auto& modules = *new Handles<Module>;
auto& functions = *new Handles<Function>;

Device& device_of(CUdevice device) {
    require(started, "cuInit has not been called");
    require(size_t(device) < devices().size(), "there is no device %d", device);
    return devices()[device];
}

void* pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

// Whether kernels and copies within the device do nothing, so that only the host takes time.
bool is_idle() {
    static const size_t limit = size_t(setting("IDLE_MEBIBYTES", 0)) << 20;
    return limit > 0 && current_device().used > limit;
}

// A copy whose host side is touched when its turn comes, and so must stay pinned until then.
void copy_pinned(Stream& stream, void* to, const void* from, const void* host, size_t bytes) {
    enqueue(stream, "a copy of pinned memory", [=, device = stream.device] {
        require(is_pinned(*device, host, bytes), "the memory was unpinned before the copy had ended");
        memcpy(to, from, bytes);
    });
}

}  // namespace

CUresult cuInit(unsigned flags) {
    CALL;
    require(flags == 0, "the flags must be 0");
    started = !devices().empty();
    return started ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int* version) {
    *version = int(setting("DRIVER", CUDA_VERSION));
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
    switch (error) {
#define NAME(code) \
    case code: *name = #code; return CUDA_SUCCESS
        NAME(CUDA_ERROR_OUT_OF_MEMORY);
        NAME(CUDA_ERROR_DEVICE_UNAVAILABLE);
        NAME(CUDA_ERROR_NO_DEVICE);
        NAME(CUDA_ERROR_ECC_UNCORRECTABLE);
        NAME(CUDA_ERROR_LAUNCH_TIMEOUT);
        NAME(CUDA_ERROR_LAUNCH_FAILED);
        NAME(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH);
        NAME(CUDA_ERROR_UNKNOWN);
        default: *name = nullptr; return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuGetErrorString(CUresult error, const char** text) {
    *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory"
            : error == CUDA_ERROR_NO_DEVICE   ? "no CUDA-capable device is detected"
                                              : "an error of the double";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
    CALL;
    *count = int(devices().size());
    return started ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
    CALL;
    *device = device_of(ordinal).ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
    CALL;
    device_of(device);
    snprintf(name, length, "Test Double");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
    CALL;
    device_of(device);
    const int capability = int(setting("CAPABILITY", 90));
    switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = capability / 10; break;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = capability % 10; break;
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
            *value = int(setting("MULTIPROCESSORS", MULTIPROCESSORS));
            break;
        case CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT: *value = int(setting("DISPLAY", 0)); break;
        // No machine has this address.
        case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID:
        case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
        case CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID: *value = 0xff; break;
        default: fail("the double lacks attribute %d", attribute);
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    CALL;
    if (const long error = setting("OPEN_FAILS", 0)) return CUresult(error);
    ++device_of(device).retained;
    *context = reinterpret_cast<CUcontext>(&device_of(device));
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal) {
    CALL;
    Device& device = device_of(ordinal);
    require(device.retained-- > 0, "the context is not retained");
    require(device.retained > 0 || device.used == 0, "%zu bytes of device %d have leaked", device.used,
            ordinal);
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    CALL;
    Device* found = nullptr;
    for (Device& device : devices()) {
        if (context == reinterpret_cast<CUcontext>(&device) && device.retained > 0) found = &device;
    }
    require(found, "%p is not a live context", context);
    set_current_device(contexts.emplace_back(found));
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
    CALL;
    require(!contexts.empty(), "this thread has no current context");
    cuCtxGetCurrent(context);
    contexts.pop_back();
    set_current_device(contexts.empty() ? nullptr : contexts.back());
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
    *context = contexts.empty() ? nullptr : reinterpret_cast<CUcontext>(contexts.back());
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
    std::swap(*mode, capture_mode());
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    CALL;
    require_no_capture();
    require(uintptr_t(image) % 8 == 0 && *static_cast<const uint32_t*>(image) == FATBIN_MAGIC,
            "the image is no aligned fatbin");
    *module = reinterpret_cast<CUmodule>(modules.add(new Module{&current_device()}));
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    CALL;
    const grid::Kernel* kernel = grid::find_kernel(name);
    if (!kernel) return CUDA_ERROR_NOT_FOUND;
    *function = reinterpret_cast<CUfunction>(functions.add(new Function{&modules[module], kernel}));
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    CALL;
    require(modules[module].device == &current_device(), "the module is not of the current context");
    modules.remove(module);
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction handle) {
    CALL;
    functions[handle];
    require(attribute == CU_FUNC_ATTRIBUTE_PTX_VERSION, "the double lacks attribute %d", attribute);
    *value = int(setting("CAPABILITY", 90));
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction handle, void** arguments, void** extra) {
    CALL;
    const auto [gx, gy, gz, bx, by, bz, shared_bytes, stream, attributes, attribute_count] = *config;
    const auto [module, kernel] = functions[handle];
    const grid::Extent blocks{gx, gy, gz}, threads{bx, by, bz};
    const bool early = attribute_count > 0;
    require(!early || (attribute_count == 1 && attributes->value.programmaticStreamSerializationAllowed == 1 &&
                       attributes->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION),
            "the double lacks other launch attributes");
    require(modules[module].device == &current_device(), "%s is not of the current context", kernel->name);
    require(blocks.count() > 0 && gx <= INT32_MAX && gy <= 65535 && gz <= 65535,
            "%s has a grid of %u x %u x %u", kernel->name, gx, gy, gz);
    require(threads.count() > 0 && threads.count() <= kernel->most_threads && bz <= 64,
            "%s has blocks of %u x %u x %u", kernel->name, bx, by, bz);
    require(shared_bytes == 0 && !extra, "the double lacks dynamic shared memory and packed arguments");
    Stream& queue = stream_of(stream);
    require(!early || (queue.last && queue.last->ends_with_kernel), "%s starts early, but not after a kernel",
            kernel->name);
    enqueue(queue, kernel->name, [=, name = kernel->name, body = kernel->bind(arguments), idle = is_idle()] {
        if (idle) return;
        grid::run(body, blocks, threads);
        require(!early || grid::awaiting_threads == blocks.count() * threads.count(),
                "%s starts early, and does not wait for the kernel before", name);
    });
    queue.last->ends_with_kernel = true;
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
    CALL;
    *total = device_bytes();
    *free = *total - current_device().used;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
    CALL;
    require_no_capture();
    require(bytes > 0, "no bytes are asked for");
    *address = CUdeviceptr(allocate(current_device(), bytes));
    return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr address) {
    CALL;
    require_no_capture();
    synchronize(current_device());
    release(current_device(), pointer(address));
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned) {
    CALL;
    require_no_capture();
    current_device();
    pin(*address = memset(new char[bytes], 0xff, bytes), bytes, false);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* address) {
    CALL;
    require_no_capture();
    synchronize(current_device());
    unpin(address);
    delete[] static_cast<char*>(address);
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void* address, size_t bytes, unsigned flags) {
    CALL;
    require_no_capture();
    current_device();
    const bool pinned = pin(address, bytes, flags & CU_MEMHOSTREGISTER_PORTABLE);
    return pinned ? CUDA_SUCCESS : CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
}

CUresult cuMemHostUnregister(void* address) {
    CALL;
    require_no_capture();
    current_device();
    unpin(address);
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes, CUstream stream) {
    CALL;
    require_device_range(current_device(), pointer(address), bytes);
    enqueue(stream_of(stream), "a memset", [=] { memset(pointer(address), value, bytes); });
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    CALL;
    require_device_range(current_device(), pointer(to), bytes);
    require_device_range(current_device(), pointer(from), bytes);
    require(to + bytes <= from || from + bytes <= to, "the two sides of a copy overlap");
    enqueue(stream_of(stream), "a copy on the device", [=, idle = is_idle()] {
        if (!idle) memcpy(pointer(to), pointer(from), bytes);
    });
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream handle) {
    CALL;
    Stream& stream = stream_of(handle);
    require_device_range(*stream.device, pointer(to), bytes);
    if (is_pinned(*stream.device, from, bytes)) {
        copy_pinned(stream, pointer(to), from, from, bytes);
        return CUDA_SUCCESS;
    }
    require(!stream.capture, "a copy from pageable memory is captured");
    const std::string staged(static_cast<const char*>(from), bytes);
    enqueue(stream, "a copy to the device", [=] { memcpy(pointer(to), staged.data(), bytes); });
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream handle) {
    CALL;
    Stream& stream = stream_of(handle);
    require_device_range(*stream.device, pointer(from), bytes);
    if (is_pinned(*stream.device, to, bytes)) {
        copy_pinned(stream, to, pointer(from), to, bytes);
        return CUDA_SUCCESS;
    }
    require(!stream.capture, "a copy to pageable memory is captured");
    force(enqueue(stream, "a copy to the host", [=] { memcpy(to, pointer(from), bytes); }));
    return CUDA_SUCCESS;
}
