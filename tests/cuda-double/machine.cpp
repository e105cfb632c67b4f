// The simulated machine: its devices, its lock, and the running of queued tasks.
#include "machine.h"

#include <signal.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>

namespace machine {

namespace {

// Nothing here is destroyed at exit, when other threads may still be calling.
auto& mutex = *new std::recursive_mutex;
auto& changed = *new std::condition_variable_any;

thread_local const char* calling;
thread_local const Task* running;
thread_local Device* current;
struct sigaction earlier_handler;

void print(const char* format, va_list values) {
    char text[1024];
    vsnprintf(text, sizeof text, format, values);
    fprintf(stderr, "CUDA double: %s\n", text);
}

void on_fault(int, siginfo_t* signal, void*) {
    if (running) fail("%p is outside the memory of its device", signal->si_addr);
    // The access is repeated, and meets the handler that it would have met.
    sigaction(SIGSEGV, &earlier_handler, nullptr);
}

void catch_faults() {
    struct sigaction action = {};
    action.sa_sigaction = on_fault;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &action, &earlier_handler);
}

void run(Task& task) {
    if (task.work) {
        running = &task;
        open_memory(task.device);
        task.work();
        running = nullptr;
    }
    static uint64_t clock;
    task.time = ++clock;
    task.done = true;
    task.work = nullptr;
    task.can_run = nullptr;
    task.after.clear();
}

}  // namespace

void fail(const char* format, ...) {
    fprintf(stderr, "CUDA double: violation in %s\n", running ? running->name.c_str() : calling);
    va_list values;
    va_start(values, format);
    print(format, values);
    va_end(values);
    abort();
}

void trace(const char* format, ...) {
    static const bool wanted = setting("TRACE", 0);
    if (!wanted) return;
    va_list values;
    va_start(values, format);
    print(format, values);
    va_end(values);
}

long setting(const char* name, long otherwise) {
    const char* text = getenv((std::string("CUDA_DOUBLE_") + name).c_str());
    return text ? atol(text) : otherwise;
}

bool coin() {
    static std::mt19937 generator(setting("SEED", 1));
    return generator() & 1;
}

Call::Call(const char* name) : lock_(mutex) {
    static std::once_flag once;
    std::call_once(once, catch_faults);
    calling = name;
}

Call::~Call() { changed.notify_all(); }

bool Call::fails() const {
    const auto is_named = [](const char* part) { return strstr(calling, part); };
    const auto spared = {"cuCtx", "cuDevice", "Destroy", "Free", "Unload", "Unregister"};
    return current && current->is_lost && std::ranges::none_of(spared, is_named);
}

void wait_until(const std::function<bool()>& ready, const char* what) {
    using namespace std::chrono;
    for (const auto start = steady_clock::now(); !ready();) {
        require(steady_clock::now() - start < minutes(2), "deadlock: %s", what);
        changed.wait_for(mutex, milliseconds(2));
    }
}

bool Device::has_reached(const char* fault) const {
    const long launch = setting(fault, 0);
    return launch > 0 && graph_launches >= launch && ordinal == setting("FAULTY", 0);
}

std::vector<Device>& devices() {
    static auto& all = *[] {
        auto* all = new std::vector<Device>;
        for (int ordinal = 0; ordinal < setting("DEVICES", 2); ++ordinal) all->push_back({ordinal});
        return all;
    }();
    return all;
}

void set_current_device(Device* device) { current = device; }

Device& current_device() {
    require(current, "this thread has no current context");
    require(current->retained > 0, "the current context has been released");
    return *current;
}

const void* this_thread() { return &calling; }

void force(const TaskPointer& task) {
    wait_until([task] { return advance(task); }, "a member never joined a collective");
}

bool advance(const TaskPointer& task) {
    // Not by recursion, for a chain can be as long as a whole iteration.
    std::vector<TaskPointer> path;
    if (task) path.push_back(task);
    while (!path.empty()) {
        Task& next = *path.back();
        std::erase_if(next.after, [](const TaskPointer& earlier) { return !earlier || earlier->done; });
        if (next.after.empty()) {
            if (next.can_run && !next.can_run()) return false;
            if (!next.done) run(next);
            path.pop_back();
        } else {
            path.push_back(coin() ? next.after.front() : next.after.back());
        }
    }
    return true;
}

Handles<Stream>& streams() {
    static auto& all = *new Handles<Stream>;
    return all;
}

Stream& stream_of(CUstream handle) {
    require(handle, "the legacy stream is used");
    Stream& stream = streams()[handle];
    require(stream.device == &current_device(),
            "the stream is of device %d, but the context of device %d is current", stream.device->ordinal,
            current_device().ordinal);
    return stream;
}

void enqueue(Stream& stream, const TaskPointer& task) {
    task->after.push_back(stream.last);
    stream.last = task;
    if (stream.capture) stream.capture->graph.nodes.push_back(task);
}

TaskPointer enqueue(Stream& stream, std::string name, std::function<void()> work) {
    const auto task = std::make_shared<Task>(Task{std::move(name), stream.device, std::move(work), {}});
    enqueue(stream, task);
    return task;
}

void synchronize(const Device& device) {
    const auto all = std::make_shared<Task>();
    for (const Stream* stream : streams().all()) {
        if (stream->device == &device)
            all->after.push_back(stream->capture ? stream->before_capture : stream->last);
    }
    force(all);
}

CUstreamCaptureMode& capture_mode() {
    thread_local CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    return mode;
}

void require_no_capture() {
    if (capture_mode() == CU_STREAM_CAPTURE_MODE_RELAXED) return;
    for (const Stream* stream : streams().all()) {
        const Capture* capture = stream->capture.get();
        if (!capture || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
        const bool global = capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture->mode == capture_mode();
        require(!global && capture->thread != this_thread(), "this call is not allowed during a capture");
    }
}

}  // namespace machine
