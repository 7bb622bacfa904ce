"""A collector that cannot continue a capture sets it aside, unchanged, and starts a new one."""

import os
import shutil
import subprocess

import pytest
from harness import ROOT, assert_exact, notes


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def flip(path):
    whole = path.read_bytes()
    path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))


def of_a_later_release(path):
    path.write_text('{"format": "pping.capture", "version": 99}')


def damage_a_copy(folder, pattern, damage):
    shutil.copytree(ROOT / "tests/captures/v1", folder)
    damage(next(folder.glob(pattern)))
    return contents(folder)


def collect(pping, *wrapper):
    """Records five launches. Returns the collector's first line."""
    command = [*wrapper, pping.binary, "collect", "-o", "capture", "--socket", "socket"]
    collector = pping.start(command, {"PPING_NVDISASM": "/no/nvdisasm"})
    line = collector.stderr.readline()
    assert "collecting into" in collector.stderr.readline(), line
    pping.engine("saxpy(5)").finish()
    pping.complete(collector)
    assert_exact(pping.report(), {"saxpy": 5})
    return line


@pytest.mark.parametrize(
    "pattern, damage",
    [
        ("capture.json", cut),
        ("capture.json", os.unlink),
        ("capture.json", of_a_later_release),
        ("definitions.pping", os.unlink),
        ("definitions.pping", flip),
        ("events/*", cut),
        ("events/*", flip),
        ("summaries/*", flip),
        ("code/*", flip),
    ],
)
def test_it_is_moved_beside_the_new_one(pping, pattern, damage):
    before = damage_a_copy(pping.folder / "capture", pattern, damage)
    (pping.folder / "capture/mine.txt").write_text("stays")
    line = collect(pping)
    (aside,) = pping.folder.glob("capture.damaged-*")
    assert contents(aside) == before and (pping.folder / "capture/mine.txt").exists()
    assert str(aside) in line and str(aside) in notes(pping.report())
    if damage is cut:
        assert pping.report("--salvage", capture=aside)["totals"]["launches"] == 230


def test_on_a_volume_of_its_own_it_is_moved_within_that(pping):
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount --bind capture capture && exec "$@"', "sh"]
    before = damage_a_copy(pping.folder / "capture", "events/*", cut)
    if subprocess.run(["env", *mounted, "true"], cwd=pping.folder, capture_output=True).returncode != 0:
        pytest.skip("needs permission to make namespaces")
    collect(pping, *mounted)
    (aside,) = pping.folder.glob("**/*damaged-*")
    assert aside.parent.name == "capture" and contents(aside) == before


def test_files_that_are_no_capture_are_never_moved(pping):
    (pping.folder / "capture/code").mkdir(parents=True)
    (pping.folder / "capture/capture.json").write_text("mine")
    assert "not part of a capture" in pping("collect", "-o", "capture", "--socket", "socket", status=2).stderr
    assert not list(pping.folder.glob("**/*damaged*"))


@pytest.mark.parametrize("damage", [cut, flip])
@pytest.mark.parametrize(
    "command",
    [["stats"], ["query", "--sql", "SELECT count(*) FROM kernels"]],
)
def test_what_reads_the_events_of_a_salvaged_capture_says_that_some_are_missing(pping, damage, command):
    damage_a_copy(pping.folder / "copy", "events/*", damage)
    assert "damaged parts of the capture were skipped" in pping(*command, "copy", "--salvage").stderr
    assert "damaged" not in pping(*command, ROOT / "tests/captures/v1", "--salvage").stderr


def test_a_collector_whose_folder_was_removed_leaves_the_next_capture_there_alone(pping):
    old = pping.collect()
    (pping.folder / "capture").rename(pping.folder / "removed")
    pping.engine("saxpy(3)").finish()
    assert any("was removed or moved" in line for line in old.stderr)
    shutil.copytree(ROOT / "tests/captures/v1", pping.folder / "capture")
    pping.engine("saxpy(4)").finish()
    old.terminate()
    assert old.wait(60) == 2
    assert contents(pping.folder / "capture") == contents(ROOT / "tests/captures/v1")
