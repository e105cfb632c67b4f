// The simulated machine behind the three libraries: its devices, their memory, and queued work.
//
// Work is a graph of tasks, and a task runs only when the host waits for something that depends on
// it. So a wait that is missing from the product gives wrong numbers, and not just a rare race.
#pragma once

#include <cuda.h>

#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

namespace machine {

// Ends the process: the product has done what NVIDIA's documentation forbids.
[[noreturn, gnu::format(printf, 1, 2)]] void fail(const char* format, ...);

template <class... Values>
void require(bool condition, const char* format, Values... values) {
    if (!condition) fail(format, values...);
}

// Prints a line on stderr if CUDA_DOUBLE_TRACE is set.
[[gnu::format(printf, 1, 2)]] void trace(const char* format, ...);

// The number in the environment variable CUDA_DOUBLE_`name`.
long setting(const char* name, long otherwise);

// A fixed pseudo-random sequence, for the choices that a card may make either way.
bool coin();

// Every entry point holds one of these.
class Call {
   public:
    explicit Call(const char* name);
    ~Call();

    // Whether the current device is lost. Calls that only free something still work.
    bool fails() const;

   private:
    std::lock_guard<std::recursive_mutex> lock_;
};

// What the driver's and cuDNN's functions return on a lost device.
struct Lost {
    operator CUresult() const { return CUDA_ERROR_LAUNCH_FAILED; }
    template <class CudnnStatus>
    operator CudnnStatus() const {
        return CudnnStatus(5000);
    }
};

// Lets other threads and processes work until `ready` holds.
void wait_until(const std::function<bool()>& ready, const char* what);

// The objects of one kind that the product holds handles to.
template <class T>
class Handles {
   public:
    T* add(T* object) { return *live_.insert(object).first; }
    T& operator[](const void* handle) const {
        T* object = static_cast<T*>(const_cast<void*>(handle));
        require(live_.count(object), "%p is not a live handle of the right kind", handle);
        return *object;
    }
    // A destroyed object's memory is not freed, so that no later object gets the same handle.
    void remove(const void* handle) { live_.erase(&(*this)[handle]); }
    const std::set<T*>& all() const { return live_; }

   private:
    std::set<T*> live_;
};

// A device with its primary context.
struct Device {
    int ordinal;
    int retained = 0;
    size_t used = 0;
    long graph_launches = 0;
    bool is_lost = false;

    // Whether this is the faulty device, and has come to the launch that the `fault` setting names.
    bool has_reached(const char* fault) const;
};

std::vector<Device>& devices();
void set_current_device(Device* device);
Device& current_device();

// Memory. Tasks of one device cannot reach another device's memory.
size_t device_bytes();
void* allocate(Device& device, size_t bytes);
void release(Device& device, void* address);
void require_device_range(const Device& device, const void* address, size_t bytes);
// False if some of it is pinned already.
bool pin(void* address, size_t bytes, bool portable);
void unpin(void* address);
// Fails if the range is only partly pinned.
bool is_pinned(const Device& device, const void* address, size_t bytes);
// Closes the memory of all other devices. Null opens that of all.
void open_memory(const Device* device);

struct Task {
    std::string name;
    // Null for a task that reaches all devices.
    const Device* device = nullptr;
    std::function<void()> work;
    std::vector<std::shared_ptr<Task>> after;
    // If set, the task also waits until this holds.
    std::function<bool()> can_run = nullptr;
    bool done = false;
    // The number of tasks that had run when it ended: the machine's only clock.
    uint64_t time = 0;
    // Whether it is a kernel of the product's, or the record of an event directly after one.
    bool ends_with_kernel = false;
};
using TaskPointer = std::shared_ptr<Task>;

// Runs the task, and before it only what it depends on.
void force(const TaskPointer& task);
// The same, but returns false where `force` would wait.
bool advance(const TaskPointer& task);

struct Capture;

struct Event {
    Device* device;
    unsigned flags;
    TaskPointer task = nullptr;
    // Set if it was last recorded inside a capture, where it only marks a place in the graph.
    std::shared_ptr<Capture> capture = nullptr;
    // The task that the latest query asked about.
    std::weak_ptr<Task> queried = {};
};

struct Graph {
    Device* device;
    // Each comes after those that it depends on.
    std::vector<TaskPointer> nodes = {};
    // The events that each launch records, and where.
    std::vector<std::pair<Event*, TaskPointer>> records = {};
};

struct Stream {
    Device* device;
    TaskPointer last = nullptr;
    std::shared_ptr<Capture> capture = nullptr;
    // What `last` was when the capture began.
    TaskPointer before_capture = nullptr;
};

struct Capture {
    Graph graph;
    CUstreamCaptureMode mode;
    const void* thread;
    std::vector<Stream*> streams;  // the first began it
};

Handles<Stream>& streams();
// A stream of the current context. The legacy stream, which stalls all others, is refused.
Stream& stream_of(CUstream handle);
void enqueue(Stream& stream, const TaskPointer& task);
TaskPointer enqueue(Stream& stream, std::string name, std::function<void()> work);
void synchronize(const Device& device);

// This thread's mode, which says whose captures restrict it.
CUstreamCaptureMode& capture_mode();
// Fails if a capture that forbids synchronising and allocating on this thread is under way.
void require_no_capture();
const void* this_thread();

}  // namespace machine

#define CALL                             \
    const machine::Call call(__func__); \
    if (call.fails()) return machine::Lost {}
