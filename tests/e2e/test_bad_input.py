"""A clear error, and nothing overwritten."""

import os
import shutil

import pytest
from harness import assert_exact, notes


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["no-such-program"], "command not found"),
        (["./profile.json"], "not an executable"),
        (["./broken"], "cannot run ./broken"),
        (["--mode", "fast", "true"], "auto, both, sample or trace"),
        (["--period", "4", "true"], "5 to 31"),
        (["--period", "32", "true"], "5 to 31"),
        (["--stacks", "maybe", "true"], "on or off"),
        (["--retain", "soon", "true"], "such as 30s"),
        (["--max-size", "0", "true"], "such as 512M"),
        (["--simulate", "absent.json", "true"], "absent.json"),
        (["--simulate", "broken", "true"], "line 1 column 1"),
        (["--rules", "profile.json", "true"], "profile.json: line 1"),
        (["--socket", "profile.json", "true"], "not a socket"),
    ],
    ids=str,
)
def test_run_refuses_before_it_creates_anything(pping, arguments, said):
    pping.profile()
    (pping.folder / "broken").write_text("#!/no/such/interpreter\n")
    (pping.folder / "broken").chmod(0o755)
    before = contents(pping.folder)
    assert said in pping("run", "-o", "capture", *arguments, status=2).stderr
    assert contents(pping.folder) == before and not (pping.folder / "capture").exists()


def test_output_directories_that_are_taken_or_unwritable_are_refused(pping):
    pping.run("saxpy()")
    before = contents(pping.folder)
    for output, said in [
        ("capture", "already contains a capture"),
        ("profile.json", "cannot be written"),
        ("/proc/x", "cannot be written"),
    ]:
        result = pping("run", "-o", output, "--", "touch", "ran", status=2)
        assert said in result.stderr and output in result.stderr
    assert contents(pping.folder) == before

    collector = pping.collect(capture="live")
    assert "in use" in pping("collect", "-o", "live", "--socket", "other", status=2).stderr
    assert "in use" in pping("collect", "-o", "elsewhere", "--socket", "socket", status=2).stderr
    assert "in use" in pping("run", "-o", "live", "true", status=2).stderr
    pping.complete(collector)


def test_bad_variables_never_stop_the_engine(pping):
    names = [
        "PPING_MODE",
        "PPING_PERIOD",
        "PPING_STACKS",
        "PPING_HARDWARE_BUFFER",
        "PPING_GRAPHS",
        "PPING_OVERHEAD_BUDGET",
        "PPING_RETAIN",
        "PPING_MAX_SIZE",
        "PPING_RULES",
    ]
    report = pping.run("saxpy(2)", env=dict.fromkeys(names, "bogus"))
    assert_exact(report, {"saxpy": 2})
    assert all(name in notes(report) and name in pping.last.stderr for name in names)
    assert "PPING_RETAIN" in pping("collect", env={"PPING_RETAIN": "bogus"}, status=2).stderr


def test_disable_switches_off_the_launcher_and_the_library(pping):
    result = pping(
        "run", "-o", "capture", "sh", "-c", "echo $CUDA_INJECTION64_PATH; exit 4", env={"PPING_DISABLE": "1"}, status=4
    )
    assert (result.stdout, result.stderr, os.listdir(pping.folder)) == ("\n", "", [])
    assert pping.engine("saxpy()", env={"PPING_DISABLE": "1"}).finish() == ""


def test_another_injection_library_is_not_replaced_silently(pping):
    assert "libother.so" in notes(pping.run("saxpy()", env={"CUDA_INJECTION64_PATH": "/opt/libother.so"}))


def test_what_is_no_capture_is_named(pping):
    for name in ["absent", pping.profile().name, "."]:
        assert pping("report", name, status=2).stderr.startswith(f"pping: {name}")


def test_each_cut_or_missing_file_of_a_capture_is_named_and_can_be_salvaged(pping):
    pping.run("saxpy(10)")
    whole, copy = pping.folder / "capture", pping.folder / "copy"
    for path in [path for path in contents(whole) if path.name != "report.json"]:
        for damage in [lambda file: os.truncate(file, file.stat().st_size // 2), os.unlink]:
            shutil.rmtree(copy, ignore_errors=True)
            shutil.copytree(whole, copy)
            damage(copy / path.relative_to(whole))
            before = contents(copy)
            error = pping("report", "copy", status=2).stderr
            assert path.name in error and "--salvage" in error
            salvaged = pping.report("--salvage", capture="copy")
            assert path.name in notes(salvaged) and salvaged["totals"]["launches"] == 10
            assert contents(copy) == before


def test_an_unsafe_runtime_directory_is_refused(pping):
    (pping.folder / "open").mkdir()
    (pping.folder / "open").chmod(0o777)
    assert "any user may write" in pping("lib-path", env={"PPING_RUNTIME_DIR": "open"}, status=2).stderr


def test_a_damaged_unpacked_library_is_replaced(pping):
    env = {"PPING_RUNTIME_DIR": "runtime"}
    library = pping.folder / pping("lib-path", env=env).stdout.strip()
    whole = library.read_bytes()
    library.write_bytes(whole[:100])
    assert pping("lib-path", env=env).stdout == f"{library}\n" and library.read_bytes() == whole


def test_an_unusable_socket_or_runtime_directory_in_a_variable_does_not_stop_the_engine(pping):
    env = {"PPING_SOCKET": str(pping.profile()), "PPING_RUNTIME_DIR": "/proc/x", "XDG_CACHE_HOME": str(pping.folder)}
    report = pping.run("saxpy(2)", env=env)
    assert_exact(report, {"saxpy": 2})
    assert "PPING_SOCKET" in notes(report) and "PPING_RUNTIME_DIR" in notes(report)


def test_a_profile_is_checked_before_anything_runs(pping):
    for profile, said in [({"faults": ["no_permision"]}, "no_permision"), ({"device": {"sm_count": "many"}}, "column")]:
        assert said in pping("run", "--simulate", pping.profile(**profile), "true", status=2).stderr
    assert os.listdir(pping.folder) == ["profile.json"]
    mistyped = pping.profile(kernels={"saxpy": {"duration": 5}})
    assert "kernels.saxpy.duration" in pping("run", "--simulate", mistyped, "true").stderr
