// cuDNN's descriptors: sets of typed attributes, which refer to each other by handle.
#pragma once

#include <cudnn_graph.h>

#include <cstring>
#include <map>

#include "convolution.h"
#include "machine.h"

struct Descriptor {
    cudnnBackendDescriptorType_t kind;
    bool finalized = false;
    std::map<cudnnBackendAttributeName_t, std::string> attributes = {};
    // For an engine, or a configuration or plan of one: the engine's number and its operation
    // graph.
    size_t engine = 0;
    const Descriptor* graph = nullptr;

    void set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
             const void* values);

    template <class T>
    std::vector<T> list(cudnnBackendAttributeName_t name) const {
        const auto entry = attributes.find(name);
        machine::require(entry != attributes.end(), "attribute %d has not been set", name);
        std::vector<T> values(entry->second.size() / sizeof(T));
        memcpy(values.data(), entry->second.data(), entry->second.size());
        return values;
    }

    template <class T, size_t N>
    std::array<T, N> array(cudnnBackendAttributeName_t name) const {
        const std::vector<T> values = list<T>(name);
        machine::require(values.size() == N, "attribute %d has %zu values, not %zu", name, values.size(), N);
        std::array<T, N> result;
        std::copy(values.begin(), values.end(), result.begin());
        return result;
    }

    template <class T>
    T value(cudnnBackendAttributeName_t name) const {
        return array<T, 1>(name)[0];
    }

    // A referenced descriptor must still be alive, since cuDNN does not promise to have copied it.
    const Descriptor& child(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t kind) const;
};

machine::Handles<Descriptor>& descriptors();

const Descriptor& finalized(const void* handle, cudnnBackendDescriptorType_t kind);

convolution::Tensor tensor_of(const Descriptor& tensor);
convolution::Problem problem_of(const Descriptor& operation);
// Adds a graph's next operation to the problem: first the biases, then ReLU.
void add_to_epilogue(convolution::Problem& problem, const Descriptor& operation);
// Whether the extents of the three tensors fit together.
bool is_consistent(const convolution::Problem& problem);
