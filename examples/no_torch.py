"""Starts Triton without PyTorch, so that the examples run on the stand-in driver as well as on a GPU."""

import ctypes
import importlib

import triton  # type: ignore[import-untyped]
import triton.language as tl  # type: ignore[import-untyped]

CUDA = ctypes.CDLL("libcuda.so.1")


def call(name: str, *arguments: object) -> None:
    if code := getattr(CUDA, name)(*arguments):
        raise RuntimeError(f"{name} returned {code}")


def start() -> None:
    """Gives Triton the first GPU and its default stream. Triton usually asks PyTorch for them."""
    context, major, minor = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_int()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    # These two attributes are the compute capability.
    call("cuDeviceGetAttribute", ctypes.byref(major), 75, 0)
    call("cuDeviceGetAttribute", ctypes.byref(minor), 76, 0)
    target = importlib.import_module("triton.backends.compiler").GPUTarget("cuda", 10 * major.value + minor.value, 32)
    backend = importlib.import_module("triton.backends.nvidia.driver")
    driver = backend.CudaDriver.__new__(backend.CudaDriver)
    driver.utils, driver.launcher_cls = backend.CudaUtils(), backend.CudaLauncher
    driver.get_current_device = lambda: 0
    driver.get_current_stream = lambda _device: 0
    driver.get_current_target = lambda: target
    triton.runtime.driver.set_active(driver)


def synchronize() -> None:
    call("cuCtxSynchronize")


class Tensor:
    """An uninitialized float32 array on the GPU, with the two members that Triton needs."""

    dtype = tl.float32

    def __init__(self, elements: int) -> None:
        self.address = ctypes.c_uint64()
        call("cuMemAlloc_v2", ctypes.byref(self.address), ctypes.c_size_t(4 * elements))

    def data_ptr(self) -> int:
        return self.address.value
