// Stores and validates the attributes of cuDNN's descriptors.
#include "descriptor.h"

using namespace convolution;
using machine::require;

namespace {

struct Attribute {
    cudnnBackendDescriptorType_t owner;
    cudnnBackendAttributeType_t type;
};

#define ATTRIBUTE(owner, name, type)                                                 \
    {                                                                                \
        CUDNN_ATTR_##name, { CUDNN_BACKEND_##owner##_DESCRIPTOR, CUDNN_TYPE_##type } \
    }
#define OPERATION(owner, prefix, x, w, y)                                                 \
    ATTRIBUTE(OPERATION_CONVOLUTION_##owner, prefix##_ALPHA, FLOAT),                      \
        ATTRIBUTE(OPERATION_CONVOLUTION_##owner, prefix##_BETA, FLOAT),                   \
        ATTRIBUTE(OPERATION_CONVOLUTION_##owner, prefix##_CONV_DESC, BACKEND_DESCRIPTOR), \
        ATTRIBUTE(OPERATION_CONVOLUTION_##owner, prefix##_##x, BACKEND_DESCRIPTOR),       \
        ATTRIBUTE(OPERATION_CONVOLUTION_##owner, prefix##_##w, BACKEND_DESCRIPTOR),       \
        ATTRIBUTE(OPERATION_CONVOLUTION_##owner, prefix##_##y, BACKEND_DESCRIPTOR)

const std::map<cudnnBackendAttributeName_t, Attribute> SETTABLE = {
    ATTRIBUTE(TENSOR, TENSOR_BYTE_ALIGNMENT, INT64),
    ATTRIBUTE(TENSOR, TENSOR_DATA_TYPE, DATA_TYPE),
    ATTRIBUTE(TENSOR, TENSOR_DIMENSIONS, INT64),
    ATTRIBUTE(TENSOR, TENSOR_IS_VIRTUAL, BOOLEAN),
    ATTRIBUTE(TENSOR, TENSOR_STRIDES, INT64),
    ATTRIBUTE(TENSOR, TENSOR_UNIQUE_ID, INT64),
    ATTRIBUTE(CONVOLUTION, CONVOLUTION_COMP_TYPE, DATA_TYPE),
    ATTRIBUTE(CONVOLUTION, CONVOLUTION_CONV_MODE, CONVOLUTION_MODE),
    ATTRIBUTE(CONVOLUTION, CONVOLUTION_DILATIONS, INT64),
    ATTRIBUTE(CONVOLUTION, CONVOLUTION_FILTER_STRIDES, INT64),
    ATTRIBUTE(CONVOLUTION, CONVOLUTION_POST_PADDINGS, INT64),
    ATTRIBUTE(CONVOLUTION, CONVOLUTION_PRE_PADDINGS, INT64),
    ATTRIBUTE(CONVOLUTION, CONVOLUTION_SPATIAL_DIMS, INT64),
    ATTRIBUTE(POINTWISE, POINTWISE_MODE, POINTWISE_MODE),
    ATTRIBUTE(POINTWISE, POINTWISE_MATH_PREC, DATA_TYPE),
    ATTRIBUTE(OPERATION_POINTWISE, OPERATION_POINTWISE_PW_DESCRIPTOR, BACKEND_DESCRIPTOR),
    ATTRIBUTE(OPERATION_POINTWISE, OPERATION_POINTWISE_XDESC, BACKEND_DESCRIPTOR),
    ATTRIBUTE(OPERATION_POINTWISE, OPERATION_POINTWISE_BDESC, BACKEND_DESCRIPTOR),
    ATTRIBUTE(OPERATION_POINTWISE, OPERATION_POINTWISE_YDESC, BACKEND_DESCRIPTOR),
    OPERATION(FORWARD, OPERATION_CONVOLUTION_FORWARD, X, W, Y),
    OPERATION(BACKWARD_DATA, OPERATION_CONVOLUTION_BWD_DATA, DX, W, DY),
    OPERATION(BACKWARD_FILTER, OPERATION_CONVOLUTION_BWD_FILTER, X, DW, DY),
    ATTRIBUTE(OPERATIONGRAPH, OPERATIONGRAPH_HANDLE, HANDLE),
    ATTRIBUTE(OPERATIONGRAPH, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR),
    ATTRIBUTE(DEVICEPROP, DEVICEPROP_JSON_REPRESENTATION, CHAR),
    ATTRIBUTE(ENGINEHEUR, ENGINEHEUR_DEVICEPROP, BACKEND_DESCRIPTOR),
    ATTRIBUTE(ENGINEHEUR, ENGINEHEUR_MODE, HEUR_MODE),
    ATTRIBUTE(ENGINEHEUR, ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR),
    ATTRIBUTE(ENGINE, ENGINE_OPERATION_GRAPH, BACKEND_DESCRIPTOR),
    ATTRIBUTE(ENGINE, ENGINE_GLOBAL_INDEX, INT64),
    ATTRIBUTE(KNOB_CHOICE, KNOB_CHOICE_KNOB_TYPE, KNOB_TYPE),
    ATTRIBUTE(KNOB_CHOICE, KNOB_CHOICE_KNOB_VALUE, INT64),
    ATTRIBUTE(ENGINECFG, ENGINECFG_ENGINE, BACKEND_DESCRIPTOR),
    ATTRIBUTE(ENGINECFG, ENGINECFG_KNOB_CHOICES, BACKEND_DESCRIPTOR),
    ATTRIBUTE(EXECUTION_PLAN, EXECUTION_PLAN_HANDLE, HANDLE),
    ATTRIBUTE(EXECUTION_PLAN, EXECUTION_PLAN_ENGINE_CONFIG, BACKEND_DESCRIPTOR),
    ATTRIBUTE(VARIANT_PACK, VARIANT_PACK_UNIQUE_IDS, INT64),
    ATTRIBUTE(VARIANT_PACK, VARIANT_PACK_DATA_POINTERS, VOID_PTR),
    ATTRIBUTE(VARIANT_PACK, VARIANT_PACK_WORKSPACE, VOID_PTR),
};

size_t bytes_of(cudnnBackendAttributeType_t type) {
    if (type == CUDNN_TYPE_BOOLEAN) return 1;
    const bool wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_VOID_PTR ||
                      type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    return type == CUDNN_TYPE_CHAR ? 1 : wide ? 8 : 4;
}

struct Roles {
    Operand result;
    cudnnBackendAttributeName_t alpha, beta, window, x, w, y;
};

#define ROLES(result, prefix, x, w, y)                                                                      \
    Roles {                                                                                                 \
        result, prefix##_ALPHA, prefix##_BETA, prefix##_CONV_DESC, prefix##_##x, prefix##_##w, prefix##_##y \
    }

Roles roles_in(cudnnBackendDescriptorType_t operation) {
    switch (operation) {
        case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
            return ROLES(Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD, X, W, Y);
        case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
            return ROLES(X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA, DX, W, DY);
        case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
            return ROLES(W, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER, X, DW, DY);
        default: machine::fail("a descriptor of kind %d is no convolution", operation);
    }
}

}  // namespace

machine::Handles<Descriptor>& descriptors() {
    static auto& all = *new machine::Handles<Descriptor>;
    return all;
}

const Descriptor& finalized(const void* handle, cudnnBackendDescriptorType_t kind) {
    const Descriptor& descriptor = descriptors()[handle];
    require(descriptor.kind == kind && descriptor.finalized, "a finalized descriptor of kind %d is needed",
            kind);
    return descriptor;
}

void Descriptor::set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
                     const void* values) {
    const auto entry = SETTABLE.find(name);
    require(!finalized, "the descriptor has been finalized");
    require(entry != SETTABLE.end() && entry->second.owner == kind && entry->second.type == type,
            "a descriptor of kind %d has no attribute %d of type %d", kind, name, type);
    attributes[name].assign(static_cast<const char*>(values), count * bytes_of(type));
}

const Descriptor& Descriptor::child(cudnnBackendAttributeName_t name,
                                    cudnnBackendDescriptorType_t kind) const {
    return ::finalized(value<const void*>(name), kind);
}

Tensor tensor_of(const Descriptor& descriptor) {
    const Tensor tensor{
        descriptor.value<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID),
        descriptor.value<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE),
        descriptor.value<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT),
        descriptor.array<int64_t, 4>(CUDNN_ATTR_TENSOR_DIMENSIONS),
        descriptor.array<int64_t, 4>(CUDNN_ATTR_TENSOR_STRIDES),
        descriptor.attributes.contains(CUDNN_ATTR_TENSOR_IS_VIRTUAL) &&
            descriptor.value<char>(CUDNN_ATTR_TENSOR_IS_VIRTUAL),
    };
    const bool has_bf16 = machine::setting("CAPABILITY", 90) >= 80;
    require(tensor.type == CUDNN_DATA_FLOAT || tensor.type == CUDNN_DATA_HALF ||
                (tensor.type == CUDNN_DATA_BFLOAT16 && has_bf16),
            "this card has no convolutions of type %d", tensor.type);
    for (size_t axis = 0; axis < 4; ++axis)
        require(tensor.extents[axis] > 0 && tensor.strides[axis] > 0, "an empty tensor");
    return tensor;
}

Problem problem_of(const Descriptor& operation) {
    const Roles roles = roles_in(operation.kind);
    const Descriptor& window = operation.child(roles.window, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    const auto pair = [&](cudnnBackendAttributeName_t name) { return window.array<int64_t, 2>(name); };
    const auto tensor = [&](cudnnBackendAttributeName_t name) {
        return tensor_of(operation.child(name, CUDNN_BACKEND_TENSOR_DESCRIPTOR));
    };
    require(window.value<int64_t>(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS) == 2 &&
                window.value<cudnnDataType_t>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE) == CUDNN_DATA_FLOAT &&
                window.value<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) ==
                    CUDNN_CROSS_CORRELATION &&
                pair(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS) == pair(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS),
            "the double knows only cross-correlations in the plane, evenly padded and summed as floats");
    return {
        {tensor(roles.x), tensor(roles.w), tensor(roles.y)},
        roles.result,
        pair(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
        pair(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
        pair(CUDNN_ATTR_CONVOLUTION_DILATIONS),
        operation.value<float>(roles.alpha),
        operation.value<float>(roles.beta),
    };
}

void add_to_epilogue(Problem& problem, const Descriptor& operation) {
    const auto tensor = [&](cudnnBackendAttributeName_t name) {
        return tensor_of(operation.child(name, CUDNN_BACKEND_TENSOR_DESCRIPTOR));
    };
    const auto mode =
        operation.child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
            .value<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
    Tensor& y = problem.tensors[Y];
    require(y.is_virtual && y.id == tensor(CUDNN_ATTR_OPERATION_POINTWISE_XDESC).id &&
                mode == (problem.biases ? CUDNN_POINTWISE_RELU_FWD : CUDNN_POINTWISE_ADD),
            "the double knows only a chain of convolution, bias and ReLU");
    y = tensor(CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
    problem.has_relu = problem.biases.has_value();
    if (problem.has_relu) return;
    problem.biases = tensor(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
    require(problem.biases->type == problem.tensors[X].type &&
                problem.biases->extents == std::array<int64_t, 4>{1, y.extents[1], 1, 1},
            "each channel needs one bias, of the input's type");
}

bool is_consistent(const Problem& problem) {
    const auto& [x, w, y] = problem.tensors;
    for (size_t axis = 0; axis < 2; ++axis) {
        const int64_t reach = (w.extents[2 + axis] - 1) * problem.dilations[axis] + 1;
        const int64_t room = x.extents[2 + axis] + 2 * problem.paddings[axis] - reach;
        if (room < 0 || y.extents[2 + axis] != room / problem.strides[axis] + 1) return false;
    }
    return x.type == w.type && (x.type == y.type || y.is_virtual) && x.extents[0] == y.extents[0] &&
           y.extents[1] == w.extents[0] && x.extents[1] % w.extents[1] == 0 &&
           w.extents[0] % (x.extents[1] / w.extents[1]) == 0;
}
