"""The end-to-end tests' `pping` fixture, for the binary of a new virtual environment outside the checkout."""

import os
import platform
import subprocess
import sys

import pytest
from harness import ROOT, Pping, missing


@pytest.fixture(scope="session")
def wheel():
    return next(ROOT.glob(f"dist/pping_cupti-*_{platform.machine()}.whl"), None) or missing("the wheel")


@pytest.fixture(scope="session", params=["wheel", "repository"])
def venv(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    source = request.getfixturevalue("wheel") if request.param == "wheel" else f"git+{ROOT.as_uri()}"
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", source], check=True, cwd=folder)
    return folder


@pytest.fixture
def pping(venv, tmp_path):
    pping = Pping(venv / "bin/pping", tmp_path / "runtime", tmp_path)
    pping.env = {"PATH": os.defpath, "PPING_RUNTIME_DIR": str(tmp_path / "runtime")}
    yield pping
    pping.stop_all()
