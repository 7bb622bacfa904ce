"""`pping cubin` against `nvdisasm -g`, and on files that are not cubins."""

import json
import shutil

import pytest
from harness import ROOT, cubin, nvidia_tool
from programs.disassembly import disassemble, opcode

CUBINS = [f"{source}.sm_{architecture}" for source in ("inlining", "softmax") for architecture in (80, 90, 120)]


def listed(pping, path, nvdisasm):
    """Each function's instructions, and standard error."""
    result = pping("cubin", path, "--json", env={"PPING_NVDISASM": str(nvdisasm)})
    return {each["name"]: each["instructions"] for each in json.loads(result.stdout)["functions"]}, result.stderr


@pytest.mark.parametrize("name", CUBINS)
def test_every_instruction_agrees_with_nvdisasm(pping, name):
    expected = disassemble(nvidia_tool("nvdisasm"), cubin(name))
    assert len({each.file for function in expected.values() for each in function.values()}) > 1, "nothing is inlined"

    functions, stderr = listed(pping, cubin(name), nvidia_tool("nvdisasm"))
    assert (functions.keys(), stderr) == (expected.keys(), "")
    for function, rows in functions.items():
        found = [(row["pc"], (opcode(row["sass"]), row["file"], row["line"])) for row in rows]
        assert found == list(expected[function].items()), function

    bare, stderr = listed(pping, cubin(name), pping.folder / "no-nvdisasm")
    assert bare == {function: [row | {"sass": None} for row in rows] for function, rows in functions.items()}
    assert "nvdisasm" in stderr


def cut(share):
    def write(path):
        whole = cubin().read_bytes()
        path.write_bytes(whole[: int(len(whole) * share)])

    return write


NOT_CUBINS = {
    "empty": lambda path: path.touch(),
    "text": lambda path: path.write_text("Neither code nor data.\n" * 20),
    "ptx": lambda path: shutil.copy(ROOT / "tests/standin/tests/kernels.ptx", path),
    "host_elf": lambda path: shutil.copy(shutil.which("sh"), path),
    "directory": lambda path: path.mkdir(),
    "missing": lambda path: None,
    "cut_in_its_header": cut(0.002),
    "cut_in_half": cut(0.5),
    "cut_near_its_end": cut(0.95),
}


@pytest.mark.parametrize("kind", NOT_CUBINS)
def test_what_is_not_a_cubin_is_refused_by_name(pping, kind):
    NOT_CUBINS[kind](pping.folder / "given.cubin")
    result = pping("cubin", "given.cubin", "--json", status=2)
    assert result.stdout == ""
    assert "given.cubin" in result.stderr and len(result.stderr.splitlines()) == 1
