// Makes the mistakes that the double is there to catch, each in a process of its own.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <thread>

#include "grid.h"
#include "machine.h"

namespace {

constexpr size_t BYTES = 256;

struct Card {
    CUcontext context;
    CUstream stream, other;
    CUevent event;
    CUdeviceptr memory;

    explicit Card(int ordinal) {
        cuInit(0);
        cuDevicePrimaryCtxRetain(&context, ordinal);
        cuCtxPushCurrent(context);
        for (CUstream* own : {&stream, &other}) cuStreamCreateWithPriority(own, CU_STREAM_NON_BLOCKING, 0);
        cuEventCreate(&event, 0);
        cuMemAlloc(&memory, BYTES);
    }

    void capture() const { cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL); }

    void other_follows_stream() const {
        cuEventRecordWithFlags(event, stream, 0);
        cuStreamWaitEvent(other, event, 0);
    }

    // Runs a kernel of four threads.
    void launch(const grid::Body& body) const {
        machine::enqueue(machine::stream_of(stream), "a kernel",
                         [=] { grid::run(body, {1, 1, 1}, {4, 1, 1}); });
        cuStreamSynchronize(stream);
    }

    // Writes on one stream, and reads on the other.
    void hand_over(bool wait) const {
        unsigned char byte;
        cuMemsetD8Async(memory, 7, BYTES, stream);
        if (wait) other_follows_stream();
        cuMemcpyDtoHAsync(&byte, memory, 1, other);
        fprintf(stderr, "read %d\n", byte);
    }
};

void touch(CUdeviceptr address) { *reinterpret_cast<volatile char*>(address) = 0; }

struct Scenario {
    const char* words;
    void (*play)(const Card&);
};

const Scenario SCENARIOS[] = {
    {"read 7", [](const Card& card) { card.hand_over(true); }},
    {"read 255", [](const Card& card) { card.hand_over(false); }},
    {"not inside an allocation",
     [](const Card& card) { cuMemsetD8Async(card.memory + 1, 0, BYTES, card.stream); }},
    {"outside the memory", [](const Card& card) { card.launch([&] { touch(card.memory + BYTES); }); }},
    {"outside the memory", [](const Card& card) { Card(1).launch([&] { touch(card.memory); }); }},
    {"only 3 threads",
     [](const Card& card) {
         card.launch([] {
             if (grid::threadIdx.x) grid::barrier("here", 1);
         });
     }},
    {"context of device 1 is current", [](const Card& card) { Card(1), cuStreamSynchronize(card.stream); }},
    {"not a live handle", [](const Card& card) { cuEventDestroy(card.event), card.other_follows_stream(); }},
    {"have leaked", [](const Card&) { cuDevicePrimaryCtxRelease(0); }},
    {"not allowed during a capture",
     [](const Card& card) { card.capture(), cuStreamSynchronize(card.other); }},
    {"not allowed during a capture",
     [](const Card& card) {
         cuStreamBeginCapture(card.stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
         std::thread([] { Card(0); }).join();
     }},
    {"would spin", [](const Card& card) { cuEventSynchronize(card.event); }},
    {"pageable memory is captured",
     [](const Card& card) { card.capture(), cuMemcpyHtoDAsync(card.memory, "", 1, card.stream); }},
    {"work outside its capture",
     [](const Card& card) {
         cuEventRecordWithFlags(card.event, card.other, 0);
         card.capture();
         cuStreamWaitEvent(card.stream, card.event, 0);
     }},
    {"has not been waited for",
     [](const Card& card) {
         CUgraph graph;
         card.capture();
         card.other_follows_stream();
         cuMemsetD8Async(card.memory, 0, BYTES, card.other);
         cuStreamEndCapture(card.stream, &graph);
     }},
};

std::string output_of(const Scenario& scenario) {
    int ends[2];
    if (pipe(ends) != 0) return "no pipe";
    if (fork() == 0) {
        const rlimit no_core{0, 0};
        setrlimit(RLIMIT_CORE, &no_core);
        dup2(ends[1], STDERR_FILENO);
        scenario.play(Card(0));
        _exit(0);
    }
    close(ends[1]);
    std::string output;
    for (char next; read(ends[0], &next, 1) == 1;) output += next;
    close(ends[0]);
    wait(nullptr);
    return output;
}

}  // namespace

int main() {
    int failures = 0;
    for (const Scenario& scenario : SCENARIOS) {
        const std::string output = output_of(scenario);
        if (output.find(scenario.words) != std::string::npos) continue;
        fprintf(stderr, "The double should have said \"%s\", and said:\n%s\n", scenario.words,
                output.c_str());
        ++failures;
    }
    printf("The double's self-test: %d of %zu scenarios failed\n", failures, std::size(SCENARIOS));
    return failures > 0;
}
