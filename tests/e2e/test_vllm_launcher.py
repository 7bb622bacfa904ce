"""`pping vllm` in front of a `vllm` that only says how it was started."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT, notes, wait_until
from serving import companions, install_command, install_gpus, wait_for_capture

TELLER = f"""#!{sys.executable} -S
import json, os, sys
print(json.dumps({{"pid": os.getpid(), "arguments": sys.argv[1:], "env": dict(os.environ)}}), flush=True)
sys.stdin.read()
sys.exit(7)
"""


@pytest.fixture
def launch(pping):
    install_command(pping, TELLER)

    def launch(*arguments, env=None, **options):
        result = pping("vllm", *arguments, env={"PPING_OUTPUT": "capture"} | (env or {}), status=7, **options)
        return json.loads(result.stdout), result.stderr.splitlines()

    return launch


def assert_stood_aside(pping, launched, cause):
    seen, (line,) = launched
    assert "vLLM runs unprofiled" in line and cause in line
    assert "PPING_SOCKET" not in seen["env"] and "NVTX_INJECTION64_PATH" not in seen["env"]
    assert not (pping.folder / "capture").exists()


@pytest.mark.parametrize("first", ["--", "--help", "-V"])
def test_arguments_and_status_are_vllms(pping, launch, first):
    arguments = [first, "serve", "", "a b", "--", "-o", "--help", "--api-key=hunter2", os.fsdecode(b"\xff")]
    seen, (line,) = launch(*arguments)
    assert seen["arguments"] == arguments and str(pping.folder / "capture") in line
    library = pping("lib-path").stdout.strip()
    assert seen["env"]["CUDA_INJECTION64_PATH"] == seen["env"]["NVTX_INJECTION64_PATH"] == library
    assert Path(seen["env"]["PPING_SOCKET"]).match(f"{pping.env['PPING_RUNTIME_DIR']}/*.sock")
    assert not {"VLLM_PLUGINS", "PPING_LANG_ENABLE_PCS", "PPING_BESIDE"} & set(seen["env"])
    report = pping.report()
    assert not report["source"]["live"] and "hunter2" not in json.dumps(report)


def test_help_and_disable_leave_nothing_behind(pping, launch):
    for seen, lines in launch("serve", "--help"), launch("serve", "m", env={"PPING_DISABLE": "1"}):
        assert not lines and "CUDA_INJECTION64_PATH" not in seen["env"]
    assert not (pping.folder / "capture").exists()


@pytest.mark.parametrize("ignored", [[], [signal.SIGPIPE, signal.SIGHUP, signal.SIGCHLD]])
def test_signals_and_descriptors_are_as_without_us(pping, ignored):
    # Not a script: a shell or Python would change the signals itself.
    install_command(pping, "")
    shutil.copy(shutil.which("cat"), pping.folder / "bin/vllm")

    def arrange():
        for number in ignored:
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

    def state(*command):
        options = {"cwd": pping.folder, "env": pping.env, "capture_output": True, "text": True}
        shown = subprocess.run([*command, "/proc/self/status", "/proc/self/fdinfo/3"], preexec_fn=arrange, **options)
        return [line for line in shown.stdout.splitlines() if line.startswith(("SigIgn", "SigBlk", "ShdPnd", "pos"))]

    assert state(pping.binary, "vllm") == state("vllm") != []
    if not ignored:
        shutil.copy(ROOT / "shim/wheel-data/scripts/pping-vllm", pping.folder / "bin")
        (pping.folder / "bin/pping").symlink_to(pping.binary)
        assert state(sys.executable, "bin/pping-vllm") == state("vllm")


def test_the_companions_are_outside_its_tree_and_hold_none_of_its_files(pping):
    install_command(pping, TELLER)
    _, extra = os.pipe()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "pass_fds": [extra]}
    vllm = subprocess.Popen([pping.binary, "vllm", "serve", "m"], cwd=pping.folder, env=pping.env, **pipes)
    pping.started.append(vllm)
    assert b"profiling vLLM into" in vllm.stdout.readline()
    assert json.loads(vllm.stdout.readline())["pid"] == vllm.pid
    its_files = {os.readlink(path) for path in Path(f"/proc/{vllm.pid}/fd").iterdir()}
    assert len(companions(pping)) == 2 and len(its_files) == 3
    for pid in companions(pping):
        parent, _, session = map(int, Path(f"/proc/{pid}/stat").read_text().split()[3:6])
        assert parent != vllm.pid and session != os.getsid(vllm.pid)
        assert not its_files & {os.path.basename(os.path.realpath(path)) for path in Path(f"/proc/{pid}/fd").iterdir()}
    # Not yet reaped, as under a parent that waits for the capture first.
    vllm.kill()
    wait_for_capture(pping)
    (capture,) = pping.folder.glob("pping-*")
    assert "killed" not in notes(pping.report(capture=capture))


@pytest.mark.parametrize(
    "flags",
    [
        ["--profiler-config", '{"torch_profiler_dir": "/x", "profiler" : "torch"}'],
        ['--profiler_config={"profiler":"proton"}'],
        ["--profiler-config.profiler", "torch"],
        ["--profiler.profiler=proton"],
        ["--config", "torch.yaml"],
    ],
)
def test_it_stands_aside_for_another_cupti_client(pping, launch, flags):
    (pping.folder / "torch.yaml").write_text("port: 8000\nprofiler-config:\n  profiler: 'torch'  # for now\n")
    assert_stood_aside(pping, launch("serve", "m", *flags), "also needs CUPTI")


def test_it_stays_for_the_cuda_profiler(pping, launch):
    (pping.folder / "off.yaml").write_text("# profiler: torch\n")
    flags = ["--profiler-config", '{"profiler": "cuda", "torch_profiler_dir": "torch"}', "--config", "off.yaml"]
    assert "CUDA_INJECTION64_PATH" in launch("serve", "torch", *flags)[0]["env"]


def test_it_stands_aside_for_another_library_even_of_our_name(pping, launch):
    (pping.folder / "libppingcupti.so").write_bytes(b"pping-lang's")
    launched = launch("serve", "m", env={"CUDA_INJECTION64_PATH": str(pping.folder / "libppingcupti.so")})
    assert_stood_aside(pping, launched, "already set")
    assert launched[0]["env"]["CUDA_INJECTION64_PATH"] == str(pping.folder / "libppingcupti.so")
    assert_stood_aside(pping, launch("serve", "m", env={"VLLM_TORCH_PROFILER_DIR": "traces"}), "torch.profiler")


@pytest.mark.parametrize("variable", ["PPING_OUTPUT", "PPING_RUNTIME_DIR"])
def test_vllm_starts_when_we_cannot(pping, launch, variable):
    (pping.folder / "file").touch()
    assert_stood_aside(pping, launch("serve", "m", env={variable: "file/below"}), "file/below")


def test_a_bad_variable_is_only_noted(pping, launch):
    seen, lines = launch("serve", "m", env={"PPING_RETAIN": "soon", "PPING_SIMULATE": "absent.json"})
    assert len(lines) == 3 and "CUDA_INJECTION64_PATH" in seen["env"] and "PPING_RETAIN" in notes(pping.report())


def test_without_vllm_nothing_is_started(pping):
    assert "command not found" in pping("vllm", "serve", "m", env={"PATH": str(pping.folder)}, status=2).stderr
    assert not list(pping.folder.iterdir())


def test_the_capture_falls_back_on_the_runtime_directory(pping, launch):
    env = {"PPING_OUTPUT": "", "PPING_RUNTIME_DIR": "", "HOME": "", "XDG_CACHE_HOME": "", "TMPDIR": str(pping.folder)}
    _, (line,) = launch("serve", "m", env=env, cwd="/proc")
    (capture,) = pping.folder.glob("pping-*/pping-2*")
    assert str(capture) in line and pping.report(capture=capture)["kernels"] == []


def test_lists_are_appended_to(launch):
    lists = {"VLLM_PLUGINS": "lora", "VLLM_RAY_EXTRA_ENV_VARS_TO_COPY": "MINE,CUDA_INJECTION64_PATH"}
    env = launch("serve", "m", "--data-parallel-backend", "ray", env=lists)[0]["env"]
    assert env["VLLM_PLUGINS"] == "lora,pping_cupti" and env["VLLM_RAY_EXTRA_ENV_VAR_PREFIXES_TO_COPY"] == "PPING_"
    assert env["VLLM_RAY_EXTRA_ENV_VARS_TO_COPY"] == "MINE,CUDA_INJECTION64_PATH,NVTX_INJECTION64_PATH"


@pytest.mark.parametrize(
    "release, flags, is_needed",
    [
        ("0.36.0", ["--distributed-executor-backend", "ray"], False),
        ("0.36.0", ["-dpb", "ray"], True),
        ("0.32.0", ["ray", "--distributed-executor-backend=mp"], False),
        ("0.32.0", ["--config", "ray.yaml"], True),
        ("0.32.0", ["--distributed_exec", "mp", "--config", "ray.yaml"], False),
    ],
)
def test_the_compile_caches_key_changes_only_where_ray_would_lose_our_variables(
    pping, launch, release, flags, is_needed
):
    (pping.folder / f"lib/python3.12/site-packages/vllm-{release}.dist-info").mkdir(parents=True)
    (pping.folder / "ray.yaml").write_text("distributed_executor_backend: 'ray'\n")
    added = {name for name in launch("serve", *flags)[0]["env"] if name.startswith("VLLM_")} - set(pping.env)
    assert len(added) == 2 * is_needed


@pytest.mark.parametrize(
    "gpus, flags, env, mode",
    [
        ("81559", ["--gpu-memory-utilization", "0.97"], {}, None),
        ("81559 15360", ["--config", "full.yaml"], {}, "trace"),
        ("81559", ["--device_memory_utilization=.99"], {}, "trace"),
        ("6144", [], {}, "trace"),
        ("[N/A]", ["--gpu-mem", "0.97"], {}, "trace"),
        ("6144", [], {"PPING_MODE": "auto"}, "auto"),
        ("6144", [], {"PPING_HARDWARE_BUFFER": "64M"}, None),
    ],
)
def test_the_sampler_is_left_out_where_vllm_might_not_start_with_it(pping, launch, gpus, flags, env, mode):
    (pping.folder / "full.yaml").write_text("gpu-memory-utilization: 0.97  # all that fits\n")
    install_gpus(pping, gpus)
    seen, lines = launch("serve", "m", *flags, env=env)
    assert seen["env"].get("PPING_MODE") == mode and "CUDA_INJECTION64_PATH" in seen["env"]
    assert ["not sampled" in line for line in lines] == [True] * (mode == "trace") + [False]


@pytest.mark.parametrize(
    "arguments",
    [
        "snapshot create m",
        "serve m --checkpoint-prepare-on-startup",
        "serve m --config frozen.yaml",
        "serve m --distributed-executor-backend vllm.v1.executor.cuda_checkpoint_executor.CUDACheckpointExecutor",
    ],
)
def test_it_stands_aside_for_a_checkpoint(pping, launch, arguments):
    (pping.folder / "frozen.yaml").write_text("checkpoint-prepare-on-startup: Yes\n")
    assert_stood_aside(pping, launch(*arguments.split()), "checkpoint of the process")


def test_pping_lang_is_fed_and_kept_from_cupti(pping):
    install_command(pping, TELLER)
    (pping.folder / "lib/python3.12/site-packages/pping_lang").mkdir(parents=True)
    vllm = pping.start([pping.binary, "vllm", "serve", "m"])
    env = json.loads(vllm.stdout.readline())["env"]
    assert (env["PPING_LANG_ENABLE_PCS"], env["PPING_LANG_PCS_CUDA_WAIT_S"]) == ("1", "0")
    assert json.loads(Path(env["PPING_LANG_PCS_RESULT_FILE"]).read_text())["available"] is False
    vllm.communicate()


def test_a_restarted_vllm_continues_the_capture(pping):
    install_command(pping, TELLER)
    first = pping.start([pping.binary, "vllm", "serve", "m"], {"PPING_OUTPUT": "capture"})
    first.stdout.readline()
    second = pping.start([pping.binary, "vllm", "serve", "m"], {"PPING_OUTPUT": "capture"})
    wait_until(lambda: len(companions(pping)) == 4)
    first.communicate()
    assert "profiling vLLM into" in second.communicate()[1]
