// NCCL among threads and processes. The unique id names a folder, where each member leaves a file
// with its terms of each sum.

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <optional>

#include "machine.h"

using namespace machine;
namespace fs = std::filesystem;

struct UniqueId {
    char folder[128];
};

struct Config {
    size_t size;
    unsigned magic, version;
    int blocking, cluster_size, min_ctas, max_ctas;
    const char* net_name;
};

namespace {

constexpr int SUCCESS = 0, CUDA_ERROR = 1, SYSTEM_ERROR = 2, INVALID_USAGE = 5, REMOTE_ERROR = 6;
constexpr int FLOAT32 = 7, SUM = 0;
// What NCCL takes on a device at a communicator's first collective.
constexpr size_t BUFFER_BYTES = 1 << 20;

struct Communicator {
    Device* device;
    fs::path folder;
    int rank, members;
    int sums = 0;
    // By sum, the tasks that have yet to publish their terms.
    std::map<int, TaskPointer> unpublished = {};
    void* buffer = nullptr;
    int error = SUCCESS;

    // "Sum" -1 holds each member's device.
    fs::path file(int sum, int member) const {
        return folder / (std::to_string(sum) + "." + std::to_string(member));
    }

    // An abort by any member removes the folder.
    bool is_aborted() const { return !fs::exists(folder); }

    void publish(int sum, const void* data, size_t bytes) const {
        const fs::path partial = file(sum, rank) += ".new";
        std::ofstream(partial, std::ios::binary).write(static_cast<const char*>(data), bytes);
        std::error_code aborted;
        fs::rename(partial, file(sum, rank), aborted);
        // All have published the last sum, and so have read the one before.
        fs::remove(file(sum - 2, rank), aborted);
    }

    // What each member has published, once all have.
    std::optional<std::vector<std::string>> collect(int sum) const {
        std::vector<std::string> all;
        for (int member = 0; member < members; ++member) {
            std::ifstream from(file(sum, member), std::ios::binary);
            if (!from) return {};
            all.emplace_back(std::istreambuf_iterator<char>(from), std::istreambuf_iterator<char>());
        }
        return all;
    }
};

auto& communicators = *new Handles<Communicator>;

// Lets the members in this process get on with their part, as their devices would by themselves.
void advance_members(const fs::path& folder, int sum) {
    for (const Communicator* member : communicators.all()) {
        const auto task = member->unpublished.find(sum);
        if (member->folder == folder && task != member->unpublished.end()) advance(TaskPointer(task->second));
    }
}

void queue_result(Communicator& own, Stream& stream, int sum, float* results, size_t count) {
    const auto terms = std::make_shared<std::optional<std::vector<std::string>>>();
    const TaskPointer task = enqueue(stream, "ncclAllReduce", [=] {
        // An aborted sum ends with numbers that are wrong, but do not look so.
        std::fill_n(results, count, *terms ? 0.0f : 1.0f);
        for (const std::string& bytes : terms->value_or(std::vector<std::string>())) {
            require(bytes.size() == count * sizeof(float), "one member sums %zu floats, and another %zu",
                    count, bytes.size() / sizeof(float));
            for (size_t i = 0; i < count; ++i) results[i] += reinterpret_cast<const float*>(bytes.data())[i];
        }
    });
    task->can_run = [=, &own] {
        advance_members(own.folder, sum);
        return (*terms = own.collect(sum)) || own.is_aborted();
    };
}

}  // namespace

extern "C" {

const char* ncclGetErrorString(int status) {
    switch (status) {
        case SUCCESS: return "no error";
        case CUDA_ERROR: return "unhandled cuda error";
        case INVALID_USAGE: return "invalid usage";
        case REMOTE_ERROR: return "remote process exited or there was a network error";
        default: return "unhandled system error";
    }
}

int ncclGetUniqueId(UniqueId* id) {
    const fs::path pattern = fs::temp_directory_path() / "nccl-double-XXXXXX";
    snprintf(id->folder, sizeof id->folder, "%s", pattern.c_str());
    return mkdtemp(id->folder) ? SUCCESS : SYSTEM_ERROR;
}

int ncclCommInitRank(void** handle, int members, UniqueId id, int rank) {
    const Call call(__func__);
    require(0 <= rank && rank < members, "rank %d is not one of %d", rank, members);
    if (setting("NCCL_FAILS", 0) == 1) return SYSTEM_ERROR;
    const Communicator own{&current_device(), id.folder, rank, members};
    require(!fs::exists(own.file(-1, rank)), "rank %d joins twice", rank);
    const char* host = getenv("NCCL_HOSTID");
    const std::string device = std::to_string(own.device->ordinal) + (host ? host : "");
    own.publish(-1, device.data(), device.size());
    std::optional<std::vector<std::string>> devices;
    wait_until([&] { return bool(devices = own.collect(-1)); }, "a member never joined");
    if (std::set(devices->begin(), devices->end()).size() < devices->size()) return INVALID_USAGE;
    *handle = communicators.add(new Communicator(own));
    return SUCCESS;
}

int ncclCommInitRankConfig(void** handle, int members, UniqueId id, int rank, Config* config) {
    require(config->size == sizeof *config && config->magic == 0xcafebeef && config->blocking == 1,
            "the double knows only NCCL 2.17's configuration, and blocking calls");
    return ncclCommInitRank(handle, members, id, rank);
}

int ncclAllReduce(const float* terms, float* results, size_t count, int type, int operation, void* handle,
                  CUstream stream_handle) {
    const Call call(__func__);
    Communicator& own = communicators[handle];
    Stream& stream = stream_of(stream_handle);
    require(type == FLOAT32 && operation == SUM, "the double knows only sums of floats");
    require(stream.device == own.device, "the stream is not of the communicator's device");
    require(!stream.capture, "the double cannot capture a collective");
    require_device_range(*stream.device, terms, count * sizeof(float));
    require_device_range(*stream.device, results, count * sizeof(float));
    if (own.device->is_lost) return CUDA_ERROR;
    if (!own.buffer) own.buffer = allocate(*stream.device, BUFFER_BYTES);
    if (!own.buffer || setting("NCCL_FAILS", 0) == 2) return SYSTEM_ERROR;
    trace("all-reduce %zu floats on device %d", count, stream.device->ordinal);

    const int sum = own.sums++;
    const bool breaks = own.device->has_reached("NCCL_BREAKS_AT");
    own.unpublished[sum] = enqueue(stream, "ncclAllReduce", [=, &own] {
        breaks ? void(own.error = REMOTE_ERROR) : own.publish(sum, terms, count * sizeof(float));
        own.unpublished.erase(sum);
    });
    queue_result(own, stream, sum, results, count);
    return SUCCESS;
}

int ncclCommGetAsyncError(void* handle, int* error) {
    const Call call(__func__);
    *error = communicators[handle].error;
    return SUCCESS;
}

int ncclCommAbort(void* handle) {
    const Call call(__func__);
    Communicator& own = communicators[handle];
    // Another process may be adding a file.
    for (std::error_code busy; !own.is_aborted();) fs::remove_all(own.folder, busy);
    communicators.remove(handle);
    if (own.buffer) {
        // As freeing does on a card, so this hangs with a device that hangs.
        synchronize(*own.device);
        release(*own.device, own.buffer);
    }
    return SUCCESS;
}
}
