"""Prints src/python/layouts.rs from the headers of the given interpreters, one for each minor version.

    python inject/callstack/scripts/layouts.py python3.10 python3.11 ... > inject/callstack/src/python/layouts.rs

Needs a C compiler and rustfmt. The result is the same on x86-64 and aarch64, which `make test-aarch64` checks.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

PRELUDE = """
#define Py_BUILD_CORE
#include <Python.h>
#include <stddef.h>
#include <opcode.h>
#include <internal/pycore_runtime.h>
#include <internal/pycore_interp.h>
#if PY_MINOR_VERSION == 10
#include <frameobject.h>
#elif PY_MINOR_VERSION < 14
#include <internal/pycore_frame.h>
#else
#include <internal/pycore_interpframe_structs.h>
#endif
#define MASK(member) ({ \\
    PyASCIIObject text; unsigned mask; memset(&text, 0, sizeof text); \\
    text.state.member--; memcpy(&mask, &text.state, sizeof mask); mask; })
"""


def offset(struct: str, member: str) -> str:
    return f"<offsetof({struct}, {member})>"


def loops(minor: int) -> str:
    if minor == 10:
        return f"""Loops::OnePerFrame {{
            thread_frame: {offset("PyThreadState", "frame")}, thread_cframe: {offset("PyThreadState", "cframe")},
            previous: {offset("CFrame", "previous")}, generator: {offset("PyFrameObject", "f_gen")},
            stack_depth: {offset("PyFrameObject", "f_stackdepth")} }}"""
    if minor <= 12:
        return f"""Loops::CFrames {{
            thread_cframe: {offset("PyThreadState", "cframe")}, previous: {offset("_PyCFrame", "previous")},
            current_frame: {offset("_PyCFrame", "current_frame")} }}"""
    return f"Loops::EntryFrames {{ thread_frame: {offset('PyThreadState', 'current_frame')} }}"


def frame(minor: int) -> str:
    if minor == 10:
        return f"""
            frame_previous: {offset("PyFrameObject", "f_back")}, frame_code: {offset("PyFrameObject", "f_code")},
            frame_locals: {offset("PyFrameObject", "f_localsplus")},
            position: Position::Index {{ instruction: {offset("PyFrameObject", "f_lasti")} }}"""
    code, instruction = ("f_code", "prev_instr") if minor <= 12 else ("f_executable", "instr_ptr")
    return f"""
        frame_previous: {offset("_PyInterpreterFrame", "previous")}, frame_code: {offset("_PyInterpreterFrame", code)},
        frame_locals: {offset("_PyInterpreterFrame", "localsplus")},
        position: Position::Pointer {{
            instruction: {offset("_PyInterpreterFrame", instruction)},
            code_instructions: {offset("PyCodeObject", "co_code_adaptive")},
            code_first_traceable: {offset("PyCodeObject", "_co_firsttraceable")},
            owner: {offset("_PyInterpreterFrame", "owner")},
            generator_owner: <FRAME_OWNED_BY_GENERATOR>, entry_owner: <FRAME_OWNED_BY_FRAME_OBJECT + 1> }}"""


def runtime(minor: int) -> str:
    process, interpreter, thread = "_PyRuntimeState", "PyInterpreterState", "PyThreadState"
    gil = "struct _gil_runtime_state"
    counts = ", ".join(offset(interpreter, f"gc.generations[{generation}].count") for generation in (1, 2))
    return f"""RuntimeLayout {{
        main_interpreter: {offset(process, "interpreters.main")}, finalizing: {offset(process, "_finalizing")},
        first_thread: {offset(interpreter, "tstate_head" if minor == 10 else "threads.head")},
        collecting: {offset(interpreter, "gc.collecting")}, garbage: {offset(interpreter, "gc.garbage")},
        generation_counts: [{counts}],
        next_thread: {offset(thread, "next")}, thread_interpreter: {offset(thread, "interp")},
        thread_handle: {offset(thread, "thread_id")},
        thread_id: {f"Some({offset(thread, 'native_thread_id')})" if minor >= 11 else "None"},
        gil_is_in_runtime: {str(minor < 12).lower()},
        gil: {offset(process if minor < 12 else interpreter, "ceval.gil")},
        gil_size: <sizeof({gil}) - 2 * sizeof(pthread_mutex_t)> + 2 * MUTEX_SIZE,
        gil_holder: {offset(gil, "last_holder")}, gil_locked: {offset(gil, "locked")},
        gil_switches: {offset(gil, "switch_number")},
        type_flags: {offset("PyTypeObject", "tp_flags")},
        list_flag: <Py_TPFLAGS_LIST_SUBCLASS>, text_flag: <Py_TPFLAGS_UNICODE_SUBCLASS>,
        returns: [<RETURN_VALUE>, <{"RETURN_CONST" if minor in (12, 13) else "RETURN_VALUE"}>] }}"""


def template(minor: int) -> str:
    """A `Layout` in Rust, with C expressions in angle brackets."""
    return f"""Layout {{
        minor: <PY_MINOR_VERSION>, loops: {loops(minor)}, {frame(minor)},
        object_type: {offset("PyObject", "ob_type")}, type_size: {offset("PyTypeObject", "tp_basicsize")},
        code_size: {"<sizeof(PyCodeObject)>" if minor == 10 else offset("PyCodeObject", "co_code_adaptive")},
        code_name: {offset("PyCodeObject", "co_name" if minor == 10 else "co_qualname")},
        code_arguments: {offset("PyCodeObject", "co_argcount")},
        code_file: {offset("PyCodeObject", "co_filename")},
        code_first_line: {offset("PyCodeObject", "co_firstlineno")},
        code_lines: {offset("PyCodeObject", "co_linetable")},
        code_version: {f"Some({offset('PyCodeObject', 'co_version')})" if minor >= 12 else "None"},
        bytes_length: {offset("PyVarObject", "ob_size")}, bytes_data: {offset("PyBytesObject", "ob_sval")},
        text: TextLayout {{
            length: {offset("PyASCIIObject", "length")}, state: {offset("PyASCIIObject", "state")},
            kind_mask: <MASK(kind)>, compact_mask: <MASK(compact)>, ascii_mask: <MASK(ascii)>,
            ascii_data: <sizeof(PyASCIIObject)>, compact_data: <sizeof(PyCompactUnicodeObject)>,
            data_pointer: {offset("PyUnicodeObject", "data")} }},
        runtime: {runtime(minor)} }}"""


def run(*command: str | Path, stdin: str = "") -> str:
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout


def measure(python: str) -> tuple[int, str]:
    query = "import sys, sysconfig; print(sys.version_info.minor); print(sysconfig.get_path('include'))"
    minor, include = run(python, "-c", query).splitlines()
    text, expression = template(int(minor)), re.compile("<(.+?)>")
    prints = "".join(f'printf("%zu\\n", (size_t)({each}));\n' for each in expression.findall(text))
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "measure")
        run("cc", "-I", include, "-o", program, "-xc", "-", stdin=f"{PRELUDE}int main(void) {{\n{prints}}}\n")
        values = iter(run(program).split())
    return int(minor), expression.sub(lambda _: next(values), text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pythons", nargs="+", help="interpreters with the GIL, and with their headers installed")
    layouts = [layout for _, layout in sorted(map(measure, parser.parse_args().pythons))]
    source = f"""\
        //! Written by `scripts/layouts.py` from CPython's headers, for Linux on x86-64 and aarch64. Do not edit.

        use super::layout::{{Layout, Loops, MUTEX_SIZE, Position, RuntimeLayout, TextLayout}};

        pub static LAYOUTS: [Layout; {len(layouts)}] = [{",".join(layouts)}];"""
    settings = Path(__file__).resolve().parents[3] / "rustfmt.toml"
    print(run("rustfmt", "--edition=2024", "--config-path", settings, stdin=source), end="")


if __name__ == "__main__":
    main()
