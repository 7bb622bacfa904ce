// Launches one kernel of the cubin in argv[1] from under inlined, virtual, recursive and library frames.
// Every call is checked afterwards, so that none becomes a tail call, which leaves no frame.

#include <cuda.h>

#include <cstdlib>
#include <functional>

#define CHECK(call) \
    if ((call) != 0) std::abort()
#define INLINED [[gnu::always_inline]] inline
#define KEPT [[gnu::noipa]]

namespace engine {

CUfunction kernel;

template <int Block>
INLINED int launch(unsigned grid) {
    CHECK(cuLaunchKernel(kernel, grid, 1, 1, Block, 1, 1, 0, nullptr, nullptr, nullptr));
    return 0;
}

INLINED int project(unsigned tokens) {
    CHECK(launch<128>(tokens * 2));
    return 0;
}

struct Layer {
    virtual int forward(unsigned tokens) const = 0;
};

struct Attention : Layer {
    KEPT int forward(unsigned tokens) const override {
        CHECK(project(tokens + 1));
        return 0;
    }
};

KEPT int descend(const Layer &layer, unsigned depth) {
    if (depth == 0) {
        CHECK(layer.forward(4));
    } else {
        CHECK(descend(layer, depth - 1));
    }
    return 0;
}

INLINED int decode() {
    CHECK(descend(Attention(), 2));
    return 0;
}

struct Step {
    int operator()() const {
        CHECK(decode());
        return 0;
    }
};

KEPT int serve(const std::function<int()> &step) {
    CHECK(step());
    return 0;
}

}  // namespace engine

int main(int, char **argv) {
    CUcontext context;
    CUmodule module;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuModuleLoad(&module, argv[1]));
    CHECK(cuModuleGetFunction(&engine::kernel, module, "saxpy"));
    CHECK(engine::serve(engine::Step()));
}
