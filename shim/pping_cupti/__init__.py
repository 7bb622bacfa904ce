"""Marks steps and ranges for pping, the always-on CUDA profiler.

    with pping_cupti.step(decode_tokens=32, requests=32), pping_cupti.range("forward"):
        model(batch)

`name_modules(model)` gives reports the names of a torch model's layers, if pping does not find them by itself.

All three do nothing unless the program runs under `pping run` or `pping vllm`, and none raises an exception.
"""

from pping_cupti._marks import range, step
from pping_cupti._modules import name_modules

__all__ = ["name_modules", "range", "step"]
