"""What a user gets from `pip install`: of the built wheel, and of the repository."""

import json
import re
import subprocess
import zipfile

from harness import Pping, tool
from serving import STEPS, Server, install_engine


def test_it_brings_only_nvdisasm(venv):
    listed = subprocess.check_output([venv / "bin/pip", "list", "--format=json"])
    names = {package["name"].replace("_", "-") for package in json.loads(listed)}
    assert names - {"pip", "setuptools"} == {"pping-cupti", "nvidia-cuda-nvdisasm"}
    assert list(venv.glob("lib/*/site-packages/pping_cupti/py.typed"))


def test_the_guide_for_coding_agents_is_a_file_in_it_and_a_command(pping, venv):
    (guide,) = venv.glob("lib/*/site-packages/pping_cupti/agent-guide.md")
    assert "pping diff" in guide.read_text() and pping("guide").stdout == guide.read_text()


def test_the_demo_runs_and_shows_sass(pping):
    assert "simulated" in pping("demo", "-o", "capture").stdout.lower()
    assert pping.report()["kernels"][0]["instructions"][0]["sass"]


def test_pping_vllm_profiles_the_test_engine(pping, venv):
    install_engine(pping, venv / "bin/python", with_package=False)
    server = Server(pping, launcher=[venv / "bin/pping-vllm"])
    assert server.pids["api server"] == server.process.pid
    server.generate()
    server.stop()
    each = pping.report("--rank", 1)["steps"]["each"]
    assert [(step["prefill_tokens"], step["decode_tokens"]) for step in each] == STEPS


def test_all_of_it_runs_on_glibc_2_28(wheel, tmp_path):
    """auditwheel judges the program, but cannot see the libraries inside it."""
    assert re.fullmatch(r"pping_cupti-[\d.]+-py3-none-manylinux_2_28_\w+\.whl", wheel.name)
    verdict = subprocess.check_output([tool("wheel/bin/auditwheel"), "show", wheel], text=True)
    assert int(re.search(r'"manylinux_2_(\d+)_', verdict)[1]) <= 28

    zipfile.ZipFile(wheel).extractall(tmp_path)
    (binary,) = tmp_path.glob("*.data/scripts/pping")
    binary.chmod(0o755)
    pping = Pping(binary, tmp_path / "runtime", tmp_path)
    pping("lib-path")
    pping("lib-path", "--standin")
    libraries = list(tmp_path.glob("runtime/*/*.so*"))
    assert len(libraries) >= 4
    for path in binary, *libraries:
        needs = subprocess.check_output(["readelf", "--version-info", "--dynamic", "--wide", path], text=True)
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", needs)), default=0) <= 28, path
        assert "GLIBC_ABI" not in needs, path
