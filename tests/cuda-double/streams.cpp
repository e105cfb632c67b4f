// The driver's streams, events and graphs.

#include <map>
#include <utility>

#include "machine.h"

// The product calls the first version, which later headers rename.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end);

using namespace machine;

namespace {

struct Executable {
    Graph graph;
    TaskPointer last_launch = nullptr;
};

auto& events = *new Handles<Event>;
auto& graphs = *new Handles<Graph>;
auto& executables = *new Handles<Executable>;

void join(Stream& stream, const std::shared_ptr<Capture>& capture) {
    stream.before_capture = std::exchange(stream.last, nullptr);
    stream.capture = capture;
    capture->streams.push_back(&stream);
}

// Whether every node that does something comes before `end`.
bool all_lead_to(const Graph& graph, const TaskPointer& end) {
    std::set<const Task*> reached{end.get()};
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
        if (reached.count(node->get())) {
            for (const TaskPointer& earlier : (*node)->after) reached.insert(earlier.get());
        } else if ((*node)->work) {
            return false;
        }
    }
    return true;
}

Event& awaited(CUevent handle) {
    require_no_capture();
    require(!events[handle].capture, "the event was last recorded in a capture");
    return events[handle];
}

Executable& executable_on(CUgraphExec handle, const Stream& stream) {
    Executable& executable = executables[handle];
    require(executable.graph.device == stream.device, "the graph is of another device");
    require(!stream.capture, "the stream is being captured");
    return executable;
}

}  // namespace

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int) {
    CALL;
    require(flags == CU_STREAM_NON_BLOCKING, "the stream would wait for the legacy stream");
    *stream = reinterpret_cast<CUstream>(streams().add(new Stream{&current_device()}));
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream handle) {
    CALL;
    const Stream& stream = streams()[handle];
    require(!stream.capture && stream.device->retained > 0,
            "the stream is being captured, or its context has gone");
    force(stream.last);
    streams().remove(handle);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream handle) {
    CALL;
    const Stream& stream = stream_of(handle);
    require(!stream.capture, "the stream is being captured");
    require_no_capture();
    trace("wait on device %d", stream.device->ordinal);
    force(stream.last);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event_handle, unsigned flags) {
    CALL;
    Stream& stream = stream_of(handle);
    const Event& event = events[event_handle];
    require(flags == CU_EVENT_WAIT_DEFAULT, "the double lacks external waits");
    if (event.capture) {
        require(!event.capture->streams.empty(), "the event was last recorded in a capture that has ended");
        if (!stream.capture) join(stream, event.capture);
    }
    require(stream.capture == event.capture, "a captured stream waits for work outside its capture");
    enqueue(stream, "a wait", nullptr)->after.push_back(event.task);
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
    CALL;
    *event = reinterpret_cast<CUevent>(events.add(new Event{&current_device(), flags}));
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    CALL;
    require(events[event].device->retained > 0, "the event's context has gone");
    events.remove(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecordWithFlags(CUevent event_handle, CUstream handle, unsigned flags) {
    CALL;
    Stream& stream = stream_of(handle);
    Event& event = events[event_handle];
    require(event.device == stream.device, "the event and the stream are of different contexts");
    if (flags == CU_EVENT_RECORD_EXTERNAL) {
        require(bool(stream.capture), "an external record outside a capture");
        stream.capture->graph.records.emplace_back(&event, enqueue(stream, "a record", [] {}));
    } else {
        const bool follows_kernel = stream.last && stream.last->ends_with_kernel;
        event.task = enqueue(stream, "a record", nullptr);
        event.task->ends_with_kernel = follows_kernel;
        event.capture = stream.capture;
    }
    return CUDA_SUCCESS;
}

// The work is never ready at the first query, and with CUDA_DOUBLE_SLOW not at later ones either.
CUresult cuEventQuery(CUevent handle) {
    CALL;
    Event& event = awaited(handle);
    if (!event.task || event.task->done) return CUDA_SUCCESS;
    const bool first = std::exchange(event.queried, event.task).lock() != event.task;
    if (first || setting("SLOW", 0) || !advance(event.task)) return CUDA_ERROR_NOT_READY;
    trace("wait on device %d", event.device->ordinal);
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent handle) {
    CALL;
    const Event& event = awaited(handle);
    require(event.flags & CU_EVENT_BLOCKING_SYNC, "the wait would spin");
    trace("wait on device %d, asleep", event.device->ordinal);
    force(event.task);
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start_handle, CUevent end_handle) {
    CALL;
    const Event &start = events[start_handle], &end = events[end_handle];
    for (const Event* event : {&start, &end}) {
        require(event->task && !event->capture && !(event->flags & CU_EVENT_DISABLE_TIMING),
                "the event has no time");
        if (!event->task->done) return CUDA_ERROR_NOT_READY;
    }
    *milliseconds = 0.01f * float(int64_t(end.task->time - start.task->time));
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
    CALL;
    Stream& stream = stream_of(handle);
    require(!stream.capture, "the stream is being captured already");
    join(stream, std::make_shared<Capture>(Capture{{stream.device}, mode, this_thread(), {}}));
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
    CALL;
    Stream& stream = stream_of(handle);
    const auto capture = stream.capture;
    require(capture && capture->streams[0] == &stream, "the stream began no capture");
    require(capture->thread == this_thread(), "another thread began the capture");
    require(all_lead_to(capture->graph, stream.last),
            "a stream that joined the capture has not been waited for");
    for (Stream* member : std::exchange(capture->streams, {})) {
        member->last = std::move(member->before_capture);
        member->capture = nullptr;
    }
    *graph = reinterpret_cast<CUgraph>(graphs.add(new Graph(std::move(capture->graph))));
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
    CALL;
    require(graphs[graph].device == &current_device(), "the graph is not of the current context");
    trace("allocate a graph of %zu nodes", graphs[graph].nodes.size());
    *executable = reinterpret_cast<CUgraphExec>(executables.add(new Executable{graphs[graph]}));
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    CALL;
    graphs[graph].nodes.clear();
    graphs.remove(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphUpload(CUgraphExec executable, CUstream stream) {
    CALL;
    executable_on(executable, stream_of(stream));
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream_handle) {
    CALL;
    Stream& stream = stream_of(stream_handle);
    Executable& executable = executable_on(handle, stream);
    trace("launch a graph on device %d", stream.device->ordinal);
    ++stream.device->graph_launches;
    stream.device->is_lost = stream.device->has_reached("LOST_AT");
    const TaskPointer start = enqueue(stream, "a graph's start", nullptr);
    if (stream.device->has_reached("STALLS_AT")) start->can_run = [] { return false; };
    start->after.push_back(executable.last_launch);
    const TaskPointer end = executable.last_launch = enqueue(stream, "a graph's end", nullptr);

    std::map<const Task*, TaskPointer> copies{{nullptr, start}};
    for (const TaskPointer& node : executable.graph.nodes) {
        const TaskPointer copy = copies[node.get()] = std::make_shared<Task>(*node);
        for (TaskPointer& earlier : copy->after) earlier = copies.at(earlier.get());
        end->after.push_back(copy);
    }
    for (const auto& [event, node] : executable.graph.records) {
        events[event].task = copies[node.get()];
        event->capture = nullptr;
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    CALL;
    require(executables[executable].graph.device->retained > 0, "the graph's context has gone");
    executables[executable].graph.nodes.clear();
    executables.remove(executable);
    return CUDA_SUCCESS;
}
