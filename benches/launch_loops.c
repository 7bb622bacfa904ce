// The timed loops of launch.py, as a library. Each returns the calling thread's CPU nanoseconds for one call.

#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define CHECK(call) \
    if ((call) != CUDA_SUCCESS) fprintf(stderr, "%s failed\n", #call), abort()

static CUcontext context;
static CUmodule module;

static double cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static CUstream prepare(const char *name, CUfunction *kernel) {
    CUstream stream;
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuModuleGetFunction(kernel, module, name));
    CHECK(cuStreamCreate(&stream, 0));
    return stream;
}

#define LAUNCH(kernel, stream) CHECK(cuLaunchKernel(kernel, 8, 1, 1, 128, 1, 1, 0, stream, NULL, NULL))

void start(const char *cubin) {
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuModuleLoad(&module, cubin));
}

// From under `depth` more native frames.
__attribute__((noinline)) double time_launches(const char *name, int launches, int depth) {
    if (depth > 0) {
        volatile double keeps_the_frame = time_launches(name, launches, depth - 1);
        return keeps_the_frame;
    }
    CUfunction kernel;
    CUstream stream = prepare(name, &kernel);
    double began = cpu_ns();
    for (int launch = 0; launch < launches; launch++) LAUNCH(kernel, stream);
    double spent = cpu_ns() - began;
    CHECK(cuStreamDestroy(stream));
    return spent / launches;
}

// The first call captures the graph.
double time_replays(const char *name, int replays, int nodes) {
    static CUgraphExec executable;
    static CUstream stream;
    if (!executable) {
        CUfunction kernel;
        CUgraph graph;
        stream = prepare(name, &kernel);
        CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        for (int node = 0; node < nodes; node++) LAUNCH(kernel, stream);
        CHECK(cuStreamEndCapture(stream, &graph));
        CHECK(cuGraphInstantiate(&executable, graph, 0));
    }
    double began = cpu_ns();
    for (int replay = 0; replay < replays; replay++) CHECK(cuGraphLaunch(executable, stream));
    return (cpu_ns() - began) / replays;
}
