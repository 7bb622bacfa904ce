"""Seccomp filters for an engine, and the tables of descriptors of the library's threads."""

import ctypes
import sys
from pathlib import Path

import pytest
from harness import wait_until

CLOSE_RANGE, PR_GET_SECCOMP, LIBC = 436, 21, ctypes.CDLL(None)
HAS_OWN_TABLES = LIBC.prctl(PR_GET_SECCOMP) == 0 and LIBC.syscall(CLOSE_RANGE, 1 << 30, 1 << 30, 0) == 0
needs_own_tables = pytest.mark.skipif(not HAS_OWN_TABLES, reason="this system has a seccomp filter or no close_range")


def killed_for(system_call, command):
    """The filter comes before the program starts, as a sandbox's does."""
    sandbox = f"""if True:
        import ctypes, os, struct, sys
        rules = [0x20, 0, 0, 0] + [0x15, 0, 1, {system_call}] + [6, 0, 0, 0x80000000] + [6, 0, 0, 0x7FFF0000]
        libc, code = ctypes.CDLL(None), ctypes.create_string_buffer(struct.pack("HBBI" * 4, *rules))
        assert libc.prctl(38, 1, 0, 0, 0) == 0
        assert libc.prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(code))) == 0
        os.execv(sys.argv[1], sys.argv[1:])
    """
    return [sys.executable, "-c", sandbox, *command]


def with_one_table(command):
    """Under a filter, the library's threads must share the program's descriptors."""
    return killed_for(CLOSE_RANGE, command)


def target(link):
    """A descriptor may be closed at any moment."""
    try:
        return str(link.readlink())
    except FileNotFoundError:
        return ""


def own_table(engine, thread):
    """Waits until the library's thread of that name has one, and returns its folder."""

    def find():
        tasks = Path(f"/proc/{engine.process.pid}/task").iterdir()
        named = (task / "fd" for task in tasks if (task / "comm").read_text() == f"{thread}\n")
        return next((table for table in named if "pipe:" not in target(table / "2")), None)

    return wait_until(find)
