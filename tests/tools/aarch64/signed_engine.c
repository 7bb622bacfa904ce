// Launches saxpy from under frames with signed return addresses, and prints the functions that glibc finds there.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <stdint.h>

#include "c_engine.h"

// `saved` has the bits of every return address on the stack. Any one signature can be zero by chance.
__attribute__((noipa)) int descend(const struct gpu *gpu, int depth, uintptr_t saved) {
    saved |= ((volatile uintptr_t *)__builtin_frame_address(0))[1];
    if (depth > 0) {
        CHECK(descend(gpu, depth - 1, saved));
        return 0;
    }
    CHECK(saved >> 48 == 0);
    CHECK(cuLaunchKernel(gpu->saxpy, 1, 1, 1, 128, 1, 1, 0, gpu->stream, 0, 0));
    void *frames[64];
    Dl_info info;
    for (int count = backtrace(frames, 64), i = 0; i < count; i++) {
        CHECK(!dladdr(frames[i], &info));
        printf("%s\n", info.dli_sname ? info.dli_sname : "?");
    }
    return 0;
}

void *serve(void *cubin) {
    struct gpu gpu = open_gpu(cubin, 0);
    CHECK(descend(&gpu, 20, 0));
    return NULL;
}

// With 64 KiB pages qemu leaves the main thread's stack out of /proc/self/maps, so glibc cannot give its bounds.
int main(int argc, char **argv) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, serve, argv[1]));
    CHECK(pthread_join(thread, NULL));
}
