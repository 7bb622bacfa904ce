"""`pping report --brief`, and the guide that leads a coding agent from it to a fix."""

import json
import os
import re
import subprocess
import sys

import pytest
from exported import SERVING, launch, write_trace
from harness import ROOT, wait_until
from recordings import recording

LIMIT = 8000
MARKUP = "`a``|[link](x)<img src=x>*b*_c_ '\"$(touch bad)\x1b[2J\n# "


def brief(pping, *arguments):
    text, document = (pping("report", "--brief", *flags, *arguments).stdout for flags in ([], ["--json"]))
    assert max(len(text.encode()), len(document.encode())) <= LIMIT
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", text + document)
    document = json.loads(document)
    assert commands_in(text) == [one["command"] for one in document["next"]]
    assert re.findall(r"^\d+\. \*\*.+?\*\* \(`(\w+)`\)", text, re.MULTILINE) == [
        one["id"] for one in document["findings"]
    ]
    assert ("\nLeft out: " in text) == any(document["left_out"].values())
    return text, document


def commands_in(markdown):
    blocks = re.findall(r"^```sh\n(.*?)^```$", markdown, re.MULTILINE | re.DOTALL)
    return [line for block in blocks for line in block.splitlines() if not line.startswith("#")]


def in_shell(pping, command, status=0):
    env = pping.env | {"PATH": f"{pping.binary.parent}:{os.environ['PATH']}"}
    result = subprocess.run(["bash", "-c", command], cwd=pping.folder, env=env, capture_output=True, text=True)
    assert result.returncode == status, (command, result.stdout, result.stderr)
    return result.stdout


@pytest.mark.parametrize(
    "name",
    ["train-nccl-rank0.json.gz", "vllm-moe-b200-eager.json.gz", "vllm-moe-rtx3090-graphs.json.gz"],
)
def test_a_real_trace_has_the_budget_and_the_leading_findings_of_its_report(pping, name):
    path = recording(f"traces/{name}")
    (_, document), report = brief(pping, path), pping.report(capture=path)
    shown = len(document["findings"])
    assert shown >= min(3, len(report["findings"])) and shown + document["left_out"]["findings"] == len(
        report["findings"]
    )
    assert [one["fact"] for one in document["findings"]] == [one["fact"] for one in report["findings"][:shown]]
    assert len(document["kernels"]) + document["left_out"]["kernels"] == len(report["kernels"])
    assert all(any(note in line for line in document["unknown"]) for note in report["source"]["notes"])
    phases = {group["phase"]: group for group in report["steps"]["phases"]}
    is_inferred = any(group["inferred"] for group in phases.values())
    assert any("phases are inferred" in line for line in document["unknown"]) == is_inferred
    assert len(document["budgets"][0]["parts"]) >= 4 and len(document["next"]) >= 4
    for budget in document["budgets"]:
        times, group = [part["time_ns"] for part in budget["parts"]], phases[budget["phase"]]
        assert times == [part["time_ns"] for part in group["budget"][: len(times)]]
        assert sum(times) + budget["other_time_ns"] == group["wall_ns"]["mean"]


def test_its_commands_run_as_printed_with_the_same_inputs_and_selectors(pping):
    pping.run(SERVING)
    name = os.fsdecode(b"-it's a\n$(odd) \xff name")
    (pping.folder / "capture").rename(pping.folder / name)
    text, document = brief(
        pping, "--phase", "decode,mixed", "--from=1970-01-02 03:04", "--range", "layer", "--salvage", "--", name
    )
    assert document["source"] == "simulated" and text.startswith("# pping report\n\n- SIMULATED")
    assert [kernel["launches"] for kernel in document["kernels"]] == [12]
    outputs = [in_shell(pping, command) for command in commands_in(text) if command != "pping guide"]
    assert len(outputs) >= 4 and not any(re.search(r"saxpy|prefill +\w", output) for output in outputs)


def test_huge_names_stay_text_and_many_ranks_fit(pping):
    more = [
        event
        for at in range(12)
        for event in launch(f"-{at}{MARKUP}" + "界" * 3000, 9 + at, 300 + at, 400 + 90 * at, 80)
    ]
    paths = [
        write_trace(pping.folder / f"{'long' * 30}{rank}.json", rank=rank, more=more * (rank == 0))
        for rank in range(20)
    ]
    text, document = brief(pping, paths[0])
    assert document["kernels"] and document["left_out"]["kernels"] > 0
    (of_kernel, *_) = (command for command in commands_in(text) if "--kernel" in command)
    assert "界" in in_shell(pping, of_kernel)
    assert not (pping.folder / "bad").exists()
    outside_code = re.sub(r"(`+).+?(?<!`)\1(?!`)", "", re.sub(r"\\[^|]", "", text.partition("## Next")[0]))
    assert not re.search(r"[<\[`]|\*b\*", outside_code)
    for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        assert len({len(re.findall(r"(?<!\\)\|", row)) for row in table.splitlines()}) == 1

    text, document = brief(pping, *paths)
    assert "and 18 more" in text and document["budgets"] and document["kernels"]
    assert commands_in(text) == ["pping report --help", "pping guide"]


def test_it_says_so_if_there_are_no_steps_or_no_kernels(pping):
    pping.run("saxpy(3)")
    text, document = brief(pping, "capture")
    assert (
        document["budgets"] == [] and "No steps were marked" in text and document["kernels"][0]["own_time_ns"] == 36_000
    )
    text, document = brief(pping, "capture", "--from", "2099-01-01T00:00:00Z")
    assert "No kernel was launched" in text and commands_in(text) == ["pping guide"]


def test_a_stuck_step_comes_before_the_budget(pping):
    (pping.folder / "thresholds.toml").write_text("[stuck_step]\nmin_seconds = 1\n")
    pping.env["PPING_THRESHOLDS"] = "thresholds.toml"
    pping.collect()
    pping.engine("import marks\nwith marks.step(decode=1): saxpy()\nwith marks.step(decode=1): gpu.pause()").paused()
    wait_until(lambda: (report := pping.report())["hangs"] and report["steps"] and report["steps"]["phases"], 90)
    text = pping("report", "capture", "--brief").stdout
    assert text.index("(`stuck_step`)") < text.index("## Step budget") and commands_in(text)[0].endswith("--steps")


def test_the_guide_leads_from_a_slow_server_to_a_fix_that_diff_confirms(pping):
    guide = pping("guide").stdout
    assert guide == (ROOT / "shim/pping_cupti/agent-guide.md").read_text() and len(guide) < 4000
    pping.env |= {"PPING_SIMULATE": str(pping.profile(real_time=True)), "PPING_NVDISASM": "/no/nvdisasm"}
    server = (
        "import marks\nfor _ in range(100):\n    with marks.step(decode=1): {}(); time.sleep({}); gpu.synchronize()"
    )
    outputs = []
    for command in commands_in(guide):
        if command.startswith("pping run"):
            pping.script(server.format(*(("saxpy", 0.05) if "before" in command else ("reduce", 0))), "serve.py")
        outputs.append(in_shell(pping, command.replace(" python ", f" {sys.executable} ")))
    assert "host_bound_steps" in outputs[1] and "saxpy" in outputs[3] and "--fail-above -5" in command
    in_shell(pping, command.replace("before after", "after before"), status=1)
    flags = set(re.findall(r"`(--[a-z]+)", guide))
    assert len(flags) > 8 and flags <= set(re.findall(r"--[a-z]+", pping("help", "report").stdout))
