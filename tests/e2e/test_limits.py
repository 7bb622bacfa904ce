"""Each limit of docs/reference/limits.md, from inside and from beyond, with little memory and CPU time to spare."""

import functools
import json
import os
import resource
import shutil
import struct
import zipfile

import crafted
import openpyxl
import pytest
import web
from crafted import MIB, chunk, gzipped, table
from harness import cubin, kernels, notes
from test_import import CLEAN, SMALL, document, event, launch
from test_requests_logs import ENTRIES, LOG, STEPS, WORKER, by_id, line, write_csv, write_inputs


def cap(mebibytes):
    resource.setrlimit(resource.RLIMIT_DATA, (mebibytes * MIB,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


class Capped:
    def __init__(self, pping):
        self.pping, self.folder = pping, pping.folder
        (self.folder / "trace.json").write_bytes(CLEAN)

    def __call__(self, *args, mebibytes=400, **options):
        return self.pping(*args, preexec_fn=functools.partial(cap, mebibytes), **options)

    def file(self, name, content):
        (self.folder / name).write_bytes(content)
        return name

    def report(self, *args):
        return json.loads(self("report", "--json", *args).stdout)

    def refuses(self, *args, saying, **options):
        said = " ".join(self(*args, status=2, **options).stderr.split())
        assert all(words in said for words in saying) and len(said) < 2000, said[:2000]


@pytest.fixture
def capped(pping):
    return Capped(pping)


#: The arguments before the file, its limit, and a valid start that spaces may follow.
SMALL_FILES = {
    "rules": (["report", "trace.json", "--rules"], MIB, "1 MiB", b""),
    "thresholds": (["report", "trace.json", "--thresholds"], MIB, "1 MiB", b""),
    "profile": (["run", "-o", "capture", "--simulate"], 64 * MIB, "64 MiB", b"{}"),
    "token": (["serve", "trace.json", "--listen", "127.0.0.1:0", "--token-file"], 4096, "4 KiB", b"secret"),
}


def command(kind, name):
    return [*SMALL_FILES[kind][0], name, *["true"] * (kind == "profile")]


@pytest.mark.parametrize("kind", SMALL_FILES)
def test_a_file_of_settings_is_read_up_to_its_size(capped, kind):
    _, most, limit, start = SMALL_FILES[kind]
    name = capped.file("settings", start.ljust(most))
    if kind == "token":
        client = web.serve(capped.pping, "trace.json", "--token-file", name)
        assert client.request("/api/v1/inputs", {"Authorization": "Bearer secret"}).status == 200
    else:
        capped(*command(kind, name))
    for size in [most + 1, 1 << 40]:
        os.truncate(capped.folder / name, size)
        capped.refuses(*command(kind, name), saying=[name, f"limit of {limit}", "Shorten it"])


@pytest.mark.parametrize("kind", ["rules", "thresholds", "profile"])
def test_deep_settings_are_refused(capped, kind):
    name = capped.file("deep", (b'{"a": ' if kind == "profile" else b"a = ") + b"[" * 500_000)
    capped.refuses(*command(kind, name), saying=[name, "line 1", "recurs"])


def test_a_token_and_a_pattern_have_a_length(capped):
    client = web.serve(capped.pping, "trace.json", "--token-file", capped.file("token", b"t" * 1024))
    assert client.request("/api/v1/inputs", {"Authorization": "Bearer " + "t" * 1024}).status == 200
    capped.refuses(*command("token", capped.file("token", b"t" * 1025)), saying=["token", "1,024"])
    rule = b"[[kernel]]\nfunction = ['a']\nmatch = '((x{999}){999}){999}'"
    capped.refuses(*command("rules", capped.file("rules", rule)), saying=["line 3", "size limit"])


def test_a_huge_trace_or_log_is_refused_unread(capped):
    for reader, name in [("report", "trace.json"), ("requests", capped.file("logs_1.log", "\n".join(LOG).encode()))]:
        os.truncate(capped.folder / name, (64 << 30) + 1)
        capped.refuses(reader, name, saying=[name, "limit of 64 GiB", "Split it"])


def test_devices_pipes_and_loops_of_links_are_refused_at_once(capped):
    os.mkfifo(capped.folder / "pipe.xlsx")
    os.symlink("loop", capped.folder / "loop")
    for name in ["/dev/zero", "loop"]:
        for reader in ["report", "requests", "cubin"]:
            capped.refuses(reader, name, saying=[name])
    for name in ["/dev/zero", "loop", "pipe.xlsx"]:
        for kind in SMALL_FILES:
            capped.refuses(*command(kind, name), saying=[name])
    capped.refuses("requests", "pipe.xlsx", saying=["pipe.xlsx", "regular file"])


def test_pipes_within_a_folder_are_never_opened(capped):
    crafted.write_capture(capped.folder / "capture")
    for name in ["events/2.pping", "logs_2.log", "definitions.pping"]:
        (capped.folder / "capture" / name).unlink(missing_ok=True)
        os.mkfifo(capped.folder / "capture" / name)
    capped.refuses("requests", "capture", saying=["definitions.pping is missing"])


def test_traces_and_logs_may_come_through_a_pipe(capped):
    piped = {"stdin": None, "input": CLEAN.decode()}
    assert json.loads(capped("report", "/dev/stdin", "--json", **piped).stdout)["totals"]["launches"] == 3
    piped["input"] = "\n".join(LOG)
    assert json.loads(capped("requests", "/dev/stdin", "--json", **piped).stdout)["requests"] == 3


BATCHES = {
    "limit of 1 GiB": lambda: chunk(2, b"x", stated_bytes=(1 << 30) + 1),
    "limit of 16 million rows": lambda: chunk(2, table(21, 9 * MIB, {1: bytes(9 * MIB)}) + table(1, 8 * MIB)),
    "more rows than it holds": lambda: chunk(2, table(16, 16 * MIB)),
    "damaged at byte 0": lambda: chunk(2, bytes(32 * MIB), stated_bytes=10),
}


@pytest.mark.parametrize("problem", BATCHES)
def test_a_chunk_cannot_ask_for_more_than_its_limits(capped, problem):
    crafted.write_capture(capped.folder / "capture", BATCHES[problem]())
    capped.refuses("report", "capture", saying=["events/1.pping", problem, "--salvage"])


def test_a_huge_manifest_is_refused(capped):
    crafted.write_capture(capped.folder / "capture")
    os.truncate(capped.folder / "capture/capture.json", 1 << 40)
    capped.refuses("report", "capture", saying=["capture.json", "limit of 64 MiB"])


@pytest.mark.parametrize("depth", [1, 50_000])
def test_ranges_that_are_deep_or_their_own_parents_are_reported(capped, depth):
    ranges = [{"range": [id, {"parent": id - 1 or depth, "name": 1, "domain": 0}]} for id in range(1, depth + 1)]
    batch = table(1, 1, {3: b"\1", 23: crafted.leb128(depth)}) + table(4, 1, {2: b"\1", 3: b"\1", 4: b"\5"})
    crafted.write_capture(capped.folder / "capture", chunk(2, batch), [{"text": [1, "gemm"]}, *ranges])
    assert capped.report("capture")["totals"]["time_ns"] == 5
    assert "gemm" in capped("report", "capture", "--by", "range").stdout
    assert capped("export", "capture", "--format", "folded", "-o", "-").stdout.endswith(" 5\n")


def test_a_cubin_is_no_larger_than_its_limit_nor_its_code_than_itself(capped):
    shutil.copy(cubin(), capped.folder / "big.cubin")
    os.truncate(capped.folder / "big.cubin", (1 << 30) + 1)
    capped.refuses("cubin", "big.cubin", saying=["big.cubin", "limit of 1 GiB", "cuobjdump"])

    elf = bytearray(cubin().read_bytes())
    (start,), (size, count) = struct.unpack_from("<Q", elf, 40), struct.unpack_from("<HH", elf, 58)
    for header in range(start, start + size * count, size):
        if elf[header + 8] & 4:
            struct.pack_into("<QQ", elf, header + 24, 0, len(elf))
    capped.refuses("cubin", capped.file("shared.cubin", elf), saying=["shared.cubin", "code sections overlap"])


def test_an_endless_nvdisasm_is_stopped(capped):
    endless = capped.folder / capped.file("nvdisasm", b"#!/bin/sh\nexec cat /dev/zero")
    endless.chmod(0o755)
    result = capped("cubin", cubin(), env={"PPING_NVDISASM": str(endless)}, mebibytes=1200)
    assert f"stopped after {512 * MIB} bytes" in " ".join(result.stderr.split()) and "basic.cu" in result.stdout


def nested(depth):
    return document(SMALL, other=None).replace(b"null", b"[" * depth + b"]" * depth)


def on_gpus(count):
    return document([event("kernel", "gemm", 5, 3, device=device) for device in range(count)])


def in_pairs(count):
    return document([event("kernel", "gemm", 5, 3, device=at % 1024, process=1 + at // 1024) for at in range(count)])


def crossing(count):
    """Each range ends the oldest of a thousand that are open, so all the others get new paths."""
    ranges = [event("user_annotation", f"r{at}", at, 1000) for at in range(count)]
    return document(ranges + [part for at in range(count) for part in launch("gemm", at, 1 + at)])


#: By the words of the refusal: what makes a trace, with an argument just inside the limit and one past it.
TRACES = {
    "128 deep": (nested, 128, 129),
    "1 MiB": (lambda size: document(launch("k" * size, 1, 1)), MIB, MIB + 1),
    "64 MiB": (lambda size: gzipped(b'{"a": "', b"x", size, b'",' + CLEAN[1:]), 63, 4000),
    "200 times": (lambda size: gzipped(b"{", b" ", size, CLEAN[1:]), 255, 4000),
    "1,024 GPUs": (on_gpus, 1024, 1025),
    "16,384 processes": (
        lambda count: document(SMALL + [event("cpu_op", "mm", 1, 1, pid=100 + pid) for pid in range(count - 1)]),
        16_384,
        16_385,
    ),
    "16,384 pairs": (in_pairs, 1025, 16_385),
    "8 million different nestings": (crossing, 100, 20_000),
}


@pytest.mark.parametrize("limit", TRACES)
def test_a_trace_is_read_up_to_each_limit(capped, limit):
    make, inside, past = TRACES[limit]
    assert capped.report(capped.file("inside", make(inside)))["totals"]["launches"] > 0
    room = 900 if make is crossing else 400
    capped.refuses("report", capped.file("past", make(past)), saying=["past", limit, "limit"], mebibytes=room)


def test_deep_stacks_and_ranges_in_a_trace_are_cut(capped):
    kinds = ["python_function", "user_annotation"]
    around = [event(kind, f"f{at}", at, 40_000 - 2 * at) for at in range(10_000) for kind in kinds]
    name = capped.file("deep", document(around + launch("gemm", 20_000, 1)))
    [site] = kernels(capped.report(name))["gemm"]["call_sites"]
    assert site["truncated"] and len(site["frames"]) == 256


def test_a_text_that_every_process_repeats_is_cut(capped):
    events = [event("kernel", "gemm", 1, 1, device=0, process=pid) for pid in range(200)]
    report = capped.report(capped.file("hosts", document(events, host_name="h" * 4 * MIB)))
    assert {process["host"] for process in report["processes"]} == {"h" * 4096}


@pytest.mark.parametrize(
    "name",
    [
        "_Z1f" + "P" * 30_000 + "i",
        "_Z1fI" + "1aI" * 5000 + "i" + "E" * 5001 + "v",
        "_Z1f1a1bIS_S_E" + "".join(f"S0_IS{n}_S{n}_E" for n in "123456789ABCDEFGHIJKLMNOPQRSTUVWXY"),
        "f" + "<(" * 400_000,
    ],
    ids=["pointers", "templates", "back-references", "brackets"],
)
def test_a_name_that_is_too_deep_or_long_to_explain_keeps_its_time(capped, name):
    [kernel] = capped.report(capped.file("named", document(launch(name, 1, 1))))["kernels"]
    assert kernel["time_ns"]["total"] == 3000 and len(kernel["label"]) <= 80


def test_an_export_of_nsight_systems_cannot_compute_or_repeat_itself(capped):
    path = capped.folder / "export"
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT i start, i end, 59 eventType FROM n"
    computed = "ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL ADD gridX AS (hex(zeroblob(400000000)))"
    crafted.write_export(path, f"CREATE VIEW NVTX_EVENTS AS {endless}; {computed}")
    assert capped.report("export")["totals"]["time_ns"] == 5
    crafted.write_export(path)
    crafted.repeat_strings(path)
    capped.refuses("report", "export", saying=["export", "StringIds claims to be larger than the whole file"])
    crafted.write_export(path, f"INSERT INTO StringIds VALUES (2, zeroblob({64 * MIB + 1}))")
    capped.refuses("report", "export", saying=["export", "64 MiB", "limit"])


def dump(value):
    return b'{"other": ' + value + b', "request": ' + json.dumps(ENTRIES).encode() + b"}"


def steps(width):
    return "\n".join(",".join(map(str, row[:3])) + ",x" * (width - 3) for row in STEPS).encode()


def with_title(mebibytes):
    return gzipped(b"", b"x", mebibytes, b"\n" + steps(3))


#: As `TRACES`, after the file's name.
LOGS = {
    "200 times": ("logs_1.log.gz", lambda size: gzipped(b"", b"x ", size, "\n".join(["", *LOG]).encode()), 32, 4000),
    "128": ("vllm_schedule_1.json", lambda depth: dump(b"[" * (depth - 1) + b"]" * (depth - 1)), 128, 129),
    "64 MiB": ("vllm_schedule_1.json", lambda size: gzipped(b'{"', b"x", size, b'": 1,' + dump(b"1")[1:]), 63, 4000),
    "4 MiB": (WORKER, with_title, 4, 4000),
    "16,384 columns": (WORKER, steps, 16_384, 16_385),
}


@pytest.mark.parametrize("limit", LOGS)
def test_a_file_of_requests_is_read_up_to_each_limit(capped, limit):
    name, make, inside, past = LOGS[limit]
    [file] = json.loads(capped("requests", "--json", capped.file(name, make(inside))).stdout)["files"]
    assert file["records"] >= 2 and file["dropped"] == 0
    capped.refuses("requests", capped.file(name, make(past)), saying=[name, f"limit of {limit}"])


def test_a_workbook_is_unpacked_only_up_to_its_limit(capped):
    write_csv(capped.folder / WORKER, STEPS)
    path, book = capped.folder / "a--1_statistic.xlsx", openpyxl.Workbook()
    book.active.append(["worker", "t0-p-b1 500"])
    book.save(path)
    for name, mebibytes, records in [("inside", 63, 1), ("past", 1, 0)]:
        with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr(name, bytes(mebibytes * MIB))
        result = capped("requests", "--json", path.name, WORKER)
        assert [file["records"] for file in json.loads(result.stdout)["files"]] == [3, records]
    assert "limit of 64 MiB" in result.stderr and path.name in result.stderr


@pytest.mark.parametrize("sheets, rows, records", [(49, 49, 1), (50, 0, 0), (0, 51, 0)])
def test_steps_are_sought_only_at_the_start_of_a_workbook(capped, sheets, rows, records):
    write_csv(capped.folder / WORKER, STEPS)
    book = openpyxl.Workbook()
    sheet = [book.active, *(book.create_sheet() for _ in range(sheets))][-1]
    for row in [*[["x" * 2000]] * rows, ["worker", "t0-p-b1 500"]]:
        sheet.append(row)
    book.save(capped.folder / "a--1_statistic.xlsx")
    result = capped("requests", "--json", "a--1_statistic.xlsx", WORKER)
    assert [file["records"] for file in json.loads(result.stdout)["files"]] == [3, records]
    assert ("no sheet has a row of steps" in " ".join(result.stderr.split())) == (records == 0)


def test_ids_keep_their_spaces_commas_and_brackets(capped):
    ids = ["job 1--0", "job 2--0", "Doe, J--0", "run (a)--0", "run (b)--0"]
    write_inputs(capped.folder / "logs", [line(edge, at, id) for id in ids for at, edge in enumerate(["start", "end"])])
    capped("requests", "logs", "-o", "out")
    rows = by_id(capped.pping)
    assert {id: (row["app_id"], float(row["duration_ms"])) for id, row in rows.items()} == {
        id: (id[:-3], 1000) for id in ids
    }


def test_long_and_deep_annotations_cost_only_themselves(pping):
    report = pping.run("""
        import marks
        marks.annotate_bytes(b'{"role": "inside"}'.ljust(16_000))
        marks.annotate_bytes(b'{"role": "past"}'.ljust(16_001))
        marks.annotate_bytes(b'{"other": ' + b"[" * 15_000)
        saxpy()
    """)
    assert [process["role"] for process in report["processes"]] == ["inside"]
    assert report["loss"]["records"] == 1 and "annotation" in notes(report) and report["totals"]["launches"] == 1


def test_a_request_is_answered_up_to_its_limits(capped):
    client = web.serve(capped.pping, "trace.json")
    resource.prlimit(client.process.pid, resource.RLIMIT_DATA, (400 * MIB,) * 2)
    assert [client.request("/".ljust(size, "x")).status for size in [16 << 10, (16 << 10) + 1]] == [404, 414]
    assert client.request("/healthz", {"X": "x" * (63 << 10)}).status == 200
    assert client.request("/", {"Content-Length": str(1 << 40)}).status == 413
    assert "200" in client("report", status=400, device=[0] * 201)["error"]
