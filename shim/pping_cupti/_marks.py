"""The context managers that programs use."""

from pping_cupti import _library


class step:
    """One scheduler step. A kernel belongs to the step that launched it, however late it runs.

    Steps do not nest: starting a step ends the previous step.
    """

    __slots__ = ("_counts",)

    def __init__(self, prefill_tokens: int = 0, decode_tokens: int = 0, requests: int = 0) -> None:
        self._counts = (prefill_tokens, decode_tokens, requests)

    def __enter__(self) -> None:
        if library := _library.find():
            library.step_begin(*map(_count, self._counts))

    def __exit__(self, *exception: object) -> None:
        if library := _library.find():
            library.step_end()


class range:
    """A named range on this thread, like NVTX's push and pop. Ranges nest."""

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        if library := _library.find():
            name = _encoded(self._name)
            library.range_push(name, len(name))

    def __exit__(self, *exception: object) -> None:
        if library := _library.find():
            library.range_pop()


def _count(value: int) -> int:
    """Zero, which means "not said", for anything that is no count."""
    try:
        count = int(value)
    except Exception:
        return 0
    return count if 0 <= count < 1 << 63 else 0


def _encoded(name: object) -> bytes:
    try:
        return name if isinstance(name, bytes) else str(name).encode(errors="replace")
    except Exception:
        return b"?"
