"""Compiles a kernel with Triton's JIT and launches it three times, without torch."""

import ctypes

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import CudaDriver, CudaLauncher, CudaUtils


class Driver(CudaDriver):
    def __init__(self):
        self.utils, self.launcher_cls = CudaUtils(), CudaLauncher
        self.get_current_device = lambda: 0
        self.get_current_stream = lambda _device: 0

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)


class Buffer:
    dtype = tl.float32

    def __init__(self, size):
        self.address = ctypes.c_uint64()
        assert ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(self.address), ctypes.c_size_t(size)) == 0

    def data_ptr(self):
        return self.address.value


@triton.jit
def double(values, BLOCK: tl.constexpr):
    addresses = values + tl.arange(0, BLOCK)
    tl.store(addresses, tl.load(addresses) * 2)


def main():
    triton.runtime.driver.set_active(Driver())
    buffer = Buffer(4096)
    for _ in range(3):
        double[(4,)](buffer, BLOCK=1024)
