// cuDNN's graph API, for graphs of one convolution, with or without a bias and ReLU.

#include <algorithm>

#include "descriptor.h"

using namespace machine;

struct cudnnContext {
    Device* device;
    CUstream stream = nullptr;
};

namespace {

using Knobs = std::map<cudnnBackendKnobType_t, int64_t>;

struct Engine {
    int64_t workspace;
    std::vector<cudnnBackendNumericalNote_t> notes = {};
    Knobs knobs = {};
    enum Use { ANY, NONE, HALF_WEIGHT_GRADIENTS } use = ANY;
};

// The engines by global index, and in the heuristics' order. Those that the product must reject
// come first. Only the fallback mode lists the last.
const std::vector<Engine> ENGINES = {
    {int64_t(1) << 40},
    {0, {}, {}, Engine::NONE},
    {0, {CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS}},
    // These two round their sums to half precision.
    {0, {CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION}, {}, Engine::HALF_WEIGHT_GRADIENTS},
    {16, {}, {{CUDNN_KNOB_TYPE_SPLIT_K_SLC, 8}}, Engine::HALF_WEIGHT_GRADIENTS},
    {setting("WORKSPACE_KIBIBYTES", 16) << 10,
     {CUDNN_NUMERICAL_NOTE_TENSOR_CORE},
     {{CUDNN_KNOB_TYPE_TILE_SIZE, 5}, {CUDNN_KNOB_TYPE_SPLIT_K_BUF, -1}}},
    {4 << 10},
    {0},
};

// Only so much of a workspace is spoiled, since filling a large one would take long.
constexpr size_t SPOILED_BYTES = 16 << 10;

auto& handles = *new Handles<cudnnContext>;

bool has_note(const Engine& engine, cudnnBackendNumericalNote_t note) {
    return std::ranges::count(engine.notes, note);
}

convolution::Problem problem_in(const Descriptor* graph) {
    const Descriptor& alive = finalized(graph, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    const auto operations = alive.list<const void*>(CUDNN_ATTR_OPERATIONGRAPH_OPS);
    const Descriptor& first = descriptors()[operations.at(0)];
    require(first.finalized, "the operation has not been finalized");
    convolution::Problem problem = problem_of(first);
    for (size_t i = 1; i < operations.size(); ++i)
        add_to_epilogue(problem, finalized(operations[i], CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR));
    require(is_consistent(problem) && !problem.tensors[convolution::Y].is_virtual, "the graph has no result");
    return problem;
}

void require_current(const void* handle) {
    require(handles[handle].device == &current_device(), "the handle is not of the current context");
}

bool supports(const Engine& engine, const convolution::Problem& problem) {
    if (problem.biases && setting("FUSION_FAILS", 0) == 1) return false;
    const bool is_half = problem.tensors[convolution::W].type != CUDNN_DATA_FLOAT;
    return engine.use == Engine::ANY ||
           (engine.use == Engine::HALF_WEIGHT_GRADIENTS && is_half && problem.result == convolution::W);
}

Knobs knobs_of(const Descriptor& config) {
    Knobs knobs;
    if (!config.attributes.contains(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES)) return knobs;
    for (const void* handle : config.list<const void*>(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES)) {
        const Descriptor& knob = finalized(handle, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR);
        knobs[knob.value<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE)] =
            knob.value<int64_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE);
    }
    return knobs;
}

bool accepts(Descriptor& descriptor) {
    switch (descriptor.kind) {
        case CUDNN_BACKEND_TENSOR_DESCRIPTOR: return tensor_of(descriptor).alignment >= 4;
        case CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR:
        case CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR:
        case CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR:
        case CUDNN_BACKEND_POINTWISE_DESCRIPTOR:
        case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
        case CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR: return true;
        case CUDNN_BACKEND_ENGINE_DESCRIPTOR:
            descriptor.engine = descriptor.value<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
            descriptor.graph =
                &descriptor.child(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
            return descriptor.engine < ENGINES.size();
        case CUDNN_BACKEND_ENGINECFG_DESCRIPTOR: {
            const Descriptor& engine =
                descriptor.child(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
            descriptor.engine = engine.engine;
            descriptor.graph = engine.graph;
            return knobs_of(descriptor) == ENGINES[engine.engine].knobs;
        }
        case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
            if (descriptor.attributes.contains(CUDNN_ATTR_OPERATIONGRAPH_HANDLE))
                require_current(descriptor.value<const void*>(CUDNN_ATTR_OPERATIONGRAPH_HANDLE));
            return true;
        case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
            descriptor.graph = &descriptor.child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH,
                                                 CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
            return true;
        case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR: {
            require_no_capture();
            require_current(descriptor.value<const void*>(CUDNN_ATTR_EXECUTION_PLAN_HANDLE));
            const Descriptor& config =
                descriptor.child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
            descriptor.engine = config.engine;
            descriptor.graph = config.graph;
            const convolution::Problem problem = problem_in(config.graph);
            if (!supports(ENGINES[config.engine], problem)) return false;
            trace("plan with engine %zu%s%s", config.engine, problem.biases ? ", bias" : "",
                  problem.has_relu ? ", ReLU" : "");
            return true;
        }
        default: return is_consistent(problem_of(descriptor));
    }
}

// The arguments of `cudnnBackendGetAttribute`.
struct Answer {
    cudnnBackendAttributeType_t type;
    int64_t room;
    int64_t* count;
    void* values;

    template <class T>
    void give(cudnnBackendAttributeType_t own_type, const std::vector<T>& own) const {
        require(type == own_type, "the attribute is of type %d, not %d", own_type, type);
        if (count) *count = int64_t(own.size());
        std::copy_n(own.begin(), std::min(size_t(room), own.size()), static_cast<T*>(values));
    }

    // Fills the caller's empty descriptors with the engines from `first` to before `end`.
    void give_engines(cudnnBackendDescriptorType_t kind, const Descriptor* graph, size_t first,
                      size_t end) const {
        require(type == CUDNN_TYPE_BACKEND_DESCRIPTOR, "the attribute holds descriptors");
        if (count) *count = int64_t(end - first);
        for (size_t i = 0; i < std::min(size_t(room), end - first); ++i) {
            Descriptor& empty = descriptors()[static_cast<void**>(values)[i]];
            require(empty.kind == kind, "an empty descriptor of kind %d is needed", kind);
            empty = {kind, true, {}, first + i, graph};
        }
    }

    void give_knobs(const Knobs& knobs) const {
        require(type == CUDNN_TYPE_BACKEND_DESCRIPTOR && size_t(room) >= knobs.size(),
                "a descriptor for each knob is needed");
        if (count) *count = int64_t(knobs.size());
        void** next = static_cast<void**>(values);
        for (const auto& [knob, value] : knobs) {
            Descriptor& empty = descriptors()[*next++];
            empty.set(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, 1, &knob);
            empty.set(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, 1, &value);
            empty.finalized = true;
        }
    }
};

void* data_of(const convolution::Tensor& tensor, const Descriptor& pack) {
    const auto ids = pack.list<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    const auto pointers = pack.list<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
    require(std::ranges::count(ids, tensor.id) == 1 && pointers.size() == ids.size(),
            "the variant pack does not name tensor %ld once", tensor.id);
    void* data = pointers[std::ranges::find(ids, tensor.id) - ids.begin()];
    require(uintptr_t(data) % tensor.alignment == 0, "%p lacks its declared alignment", data);
    require_device_range(current_device(), data, tensor.bytes());
    return data;
}

void require_apart(const void* first, size_t first_bytes, const void* second, size_t second_bytes) {
    const uintptr_t a = uintptr_t(first), b = uintptr_t(second);
    require(a + first_bytes <= b || b + second_bytes <= a,
            "what a convolution writes overlaps another operand");
}

}  // namespace

// It takes a described card, as cuDNN does from 9.11 on, whatever the headers.
size_t cudnnGetVersion() { return std::max(CUDNN_VERSION, 91100); }

size_t cudnnGetCudartVersion() { return 12000; }

const char* cudnnGetErrorString(cudnnStatus_t status) {
    return status == CUDNN_STATUS_NOT_SUPPORTED ? "CUDNN_STATUS_NOT_SUPPORTED" : "CUDNN_STATUS_BAD_PARAM";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
    CALL;
    require_no_capture();
    trace("allocate a cuDNN handle");
    *handle = handles.add(new cudnnContext{&current_device()});
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    CALL;
    require_current(handle);
    for (const Stream* stream : streams().all())
        require(!stream->capture || stream->device != handle->device, "it waits for a stream in a capture");
    handles.remove(handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    CALL;
    require(stream_of(stream).device == handles[handle].device, "the stream is not of the handle's device");
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind,
                                           cudnnBackendDescriptor_t* descriptor) {
    CALL;
    *descriptor = descriptors().add(new Descriptor{kind});
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
    CALL;
    descriptors()[descriptor].attributes.clear();
    descriptors().remove(descriptor);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void* values) {
    CALL;
    descriptors()[descriptor].set(name, type, count, values);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
    CALL;
    Descriptor& descriptor = descriptors()[handle];
    descriptor.finalized = accepts(descriptor);
    if (descriptor.finalized) return CUDNN_STATUS_SUCCESS;
    return descriptor.kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR ? CUDNN_STATUS_NOT_SUPPORTED
                                                                      : CUDNN_STATUS_BAD_PARAM;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room, int64_t* count,
                                       void* values) {
    CALL;
    const Answer answer{type, room, count, values};
    switch (name) {
        case CUDNN_ATTR_ENGINEHEUR_RESULTS: {
            const Descriptor& heuristics = finalized(handle, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
            const auto mode = heuristics.value<cudnnBackendHeurMode_t>(CUDNN_ATTR_ENGINEHEUR_MODE);
            const size_t is_fallback = mode == CUDNN_HEUR_MODE_FALLBACK, last = ENGINES.size() - 1;
            answer.give_engines(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, heuristics.graph, is_fallback * last,
                                last + is_fallback);
            break;
        }
        case CUDNN_ATTR_ENGINECFG_KNOB_CHOICES:
            answer.give_knobs(ENGINES[finalized(handle, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).engine].knobs);
            break;
        case CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE: {
            const Engine& engine = ENGINES[finalized(handle, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).engine];
            answer.give(CUDNN_TYPE_INT64, std::vector{engine.workspace});
            break;
        }
        case CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE: {
            const Descriptor& knob = finalized(handle, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR);
            answer.give(CUDNN_TYPE_KNOB_TYPE, knob.list<cudnnBackendKnobType_t>(name));
            break;
        }
        case CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE:
            answer.give(CUDNN_TYPE_INT64,
                        finalized(handle, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR).list<int64_t>(name));
            break;
        case CUDNN_ATTR_ENGINE_GLOBAL_INDEX:
            answer.give(CUDNN_TYPE_INT64,
                        std::vector{int64_t(finalized(handle, CUDNN_BACKEND_ENGINE_DESCRIPTOR).engine)});
            break;
        case CUDNN_ATTR_ENGINECFG_ENGINE: {
            const Descriptor& config = finalized(handle, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
            answer.give_engines(CUDNN_BACKEND_ENGINE_DESCRIPTOR, config.graph, config.engine,
                                config.engine + 1);
            break;
        }
        case CUDNN_ATTR_ENGINE_NUMERICAL_NOTE:
            answer.give(CUDNN_TYPE_NUMERICAL_NOTE,
                        ENGINES[finalized(handle, CUDNN_BACKEND_ENGINE_DESCRIPTOR).engine].notes);
            break;
        case CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE:
            finalized(handle, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
            answer.give(CUDNN_TYPE_BEHAVIOR_NOTE, std::vector<cudnnBackendBehaviorNote_t>{});
            break;
        case CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE: {
            const Engine& engine = ENGINES[finalized(handle, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR).engine];
            answer.give(CUDNN_TYPE_INT64, std::vector{engine.workspace});
            break;
        }
        default: fail("the double cannot get attribute %d", name);
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan_handle,
                                  cudnnBackendDescriptor_t pack_handle) {
    CALL;
    require_current(handle);
    const Descriptor& plan = finalized(plan_handle, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    const Descriptor& pack = finalized(pack_handle, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    const Engine& engine = ENGINES[plan.engine];
    require_current(plan.value<const void*>(CUDNN_ATTR_EXECUTION_PLAN_HANDLE));
    require(!has_note(engine, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS),
            "an engine that narrows its operands was chosen");
    require(engine.use != Engine::HALF_WEIGHT_GRADIENTS, "an engine that sums in half was chosen");

    convolution::Problem problem = problem_in(plan.graph);
    problem.tf32 = has_note(engine, CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
    problem.skips_a_tap = setting("WRONG_ENGINES", 0) >> plan.engine & 1;
    problem.always_reads_result = problem.biases && setting("FUSION_FAILS", 0) == 2;
    const auto& [x, w, y] = problem.tensors;
    const std::array data = {data_of(x, pack), data_of(w, pack), data_of(y, pack)};
    const void* biases = problem.biases ? data_of(*problem.biases, pack) : nullptr;
    void* workspace = pack.value<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
    const size_t workspace_bytes = engine.workspace, result_bytes = problem.tensors[problem.result].bytes();
    require_device_range(current_device(), workspace, workspace_bytes);
    require(uintptr_t(workspace) % 16 == 0, "the workspace is not aligned");
    for (size_t operand = 0; operand < 3; ++operand) {
        const size_t bytes = problem.tensors[operand].bytes();
        require_apart(workspace, workspace_bytes, data[operand], bytes);
        if (operand != problem.result)
            require_apart(data[problem.result], result_bytes, data[operand], bytes);
    }
    enqueue(stream_of(handle->stream), "a cuDNN convolution", [=] {
        memset(workspace, 0xff, std::min(workspace_bytes, SPOILED_BYTES));
        convolution::run(problem, data, biases);
    });
    return CUDNN_STATUS_SUCCESS;
}
