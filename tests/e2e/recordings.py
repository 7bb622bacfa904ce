"""The real traces and logs in ../shared/data, which a checkout may lack."""

import pytest
from harness import ROOT

DATA = ROOT.parent / "shared/data"


def recording(name):
    path = DATA / name
    return path if path.exists() else pytest.skip(f"{path} is not here")
