"""`pping requests` on the router's, the scheduler's and the workers' files, read back with csv, json and openpyxl."""

import csv
import gzip
import json
import re
import shutil

import numpy
import openpyxl
import pytest
from recordings import recording

ENHANCED = "request_statistics_enhanced.csv"
EPOCH = 1772590530
WORKER = "10.0.0.1 IntegratedWorker pid=7-2026-03-04 10:15:32.csv"
FORMULAS = ["=1+1", "+x", "-x", "@x", "'=x", "007"]


def line(event, at, id, app=None):
    fields = f"chat {event} time:{EPOCH + at:.6f}, appID:{app or id.split('--')[0]}, address:10.0.0.1:80-0"
    return f"2026-03-04 10:15:30,000|INFO|router.py|chat():208|trajectory performance status, {fields}, request_id:{id}"


def entry(*ticks, prompt=1500, output=11):
    names = ["add_tick", "schedule_tick", "prefill_done_tick", "finish_tick"]
    times = {name: at and EPOCH + at for name, at in zip(names, ticks, strict=True)}
    return times | {"request_id": "", "prompt_len": prompt, "output_len": output}


LOG = [line("start", 1, "a--1"), line("start", 2, "a--10"), line("end", 4, "a--1"), line("end", 5.5, "a--10")]
LOG += [line("start", 6, "会话--0")]
ENTRIES = {"chatcmpl-a--1": entry(1.25, 1.5, 2, 3), "chatcmpl-a--10": entry(2.125, 2.25, 3, 5)}
STEPS = [
    ["title", "step_start_time", "step_finished_time", "forward_time", "with_prefill", "batch_num", "seq_lens"],
    ["10.0.0.1 IntegratedWorker pid=7/npu:0/chatcmpl-a--1/1", EPOCH + 1.5, EPOCH + 2.0, 400.5, "True", 1, "[9]"],
    ["10.0.0.1 IntegratedWorker pid=7/npu:0/chatcmpl-a--10/2", EPOCH + 2.25, EPOCH + 2.5, 0, "TRUE", 1, "[5]"],
    [
        "10.0.0.1 IntegratedWorker pid=7/npu:0/chatcmpl-a--10|chatcmpl-a--1/3",
        EPOCH + 2.5,
        EPOCH + 3.0,
        1.25,
        "false",
        2,
        "[6, 10]",
    ],
]


def write_csv(path, rows, encoding="utf-8", **dialect):
    with open(path, "w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows(rows)


def write_inputs(folder, log=LOG, entries=ENTRIES, steps=None):
    folder.mkdir(exist_ok=True)
    if log:
        (folder / "logs_1.log").write_text("\n".join(log) + "\n")
    if entries:
        (folder / "vllm_schedule_001.json").write_text(json.dumps({"request": entries}, indent=2))
    if steps:
        write_csv(folder / WORKER, steps)
    return folder


def analyse(pping, *paths, out="out"):
    pping.last = pping("requests", *paths, "-o", out, "--json")
    return json.loads(pping.last.stdout)


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def by_id(pping, name=ENHANCED, out="out"):
    return {row["request_id"]: row for row in read_csv(pping.folder / out / name)}


def contents(folder, pattern="*"):
    return {path.name: path.read_bytes() for path in folder.glob(pattern)}


def spans(folder):
    events = json.loads((folder / "trace_view.json").read_text())["traceEvents"]
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)
    named = {(event["pid"], event["tid"]) for event in events if event["name"] == "thread_name"}
    drawn = [event for event in events if event["ph"] == "X"]
    assert named == {(event["pid"], event["tid"]) for event in drawn}
    return drawn


@pytest.fixture
def example():
    return recording("requests")


def test_the_example_gives_its_tables(pping, example):
    summary = analyse(pping, example)
    pairs = {ENHANCED: "", "address_performance.csv": "_addresses", "app_distribution.csv": "_apps"}
    for name, suffix in pairs.items():
        expected, ours = read_csv(example / f"expected{suffix}.csv"), read_csv(pping.folder / "out" / name)
        key = next(iter(expected[0]))
        assert [column for column in ours[0] if column in expected[0]] == list(expected[0])
        for wanted, row in zip(expected, sorted(ours, key=lambda row: row[key]), strict=True):
            for column, value in wanted.items():
                if re.fullmatch(r"\d+\.\d+", value):
                    assert float(row[column]) == pytest.approx(float(value), abs=1e-6, rel=0), column
                else:
                    assert row[column] == value, column

    expected = read_csv(example / "expected.csv")
    columns = {"queue": ["add_to_schedule_ms"], "decode": ["prefill_to_finish_ms"], "tpot": ["tpot_ms"]}
    columns |= {"ttft": ["add_to_schedule_ms", "schedule_to_prefill_ms"], "total": ["total_execution_ms"]}
    for figure, parts in columns.items():
        values = [sum(float(row[part]) for part in parts) * 1e6 for row in expected if row[parts[0]]]
        ours = summary["latencies"][f"{figure}_ns"]
        wanted = [*numpy.percentile(values, [50, 95, 99]), numpy.std(values, ddof=1)]
        assert [ours[name] for name in ("p50", "p95", "p99", "deviation")] == pytest.approx(wanted, abs=1)
    join = summary["join"]
    assert (join["matched"], join["total"], join["engine_only"]["count"]) == (7, 8, 1)
    assert join["router_only"]["examples"] == [row["request_id"] for row in expected if not row["add_tick"]]
    assert summary["log"]["ends_without_start"]["count"] == 1

    log = re.sub(r"\x1b\[[\d;]*m", "", next(example.glob("logs_*.log")).read_text())
    raw = sorted(row["raw_line"] for row in read_csv(pping.folder / "out/parsed_log_data.csv"))
    assert raw == sorted(text[:200] for text in log.splitlines() if re.search("time:.*request_id:", text))


def test_the_example_gives_its_spans_and_workbook(pping, example):
    analyse(pping, example)
    drawn = set()
    for span in spans(pping.folder / "out"):
        step = re.search(r"t\d+-[pd]-b\d+|$", span["name"])[0]
        fields = [span[name] for name in ("cat", "pid", "tid", "ts", "dur")]
        drawn.add((span["args"]["request_key"].removeprefix("chatcmpl-"), *map(str, fields), step))
    expected = {tuple(row.values()) for row in read_csv(example / "expected_spans.csv")}
    assert len(expected) == 29 and expected <= drawn

    source = next(example.glob("*IntegratedWorker*.csv"))
    rows = read_csv(source)
    header, *merged = openpyxl.load_workbook(pping.folder / "out/all_IntegratedWorker.xlsx").active.values
    assert header == (*rows[0], "address_pid", "source_file")
    for row, cells in zip(rows, merged, strict=True):
        typed = [float(text) if re.fullmatch(r"[\d.]+", text) else text for text in row.values()]
        assert [str(cell) if isinstance(cell, bool) else cell for cell in cells] == [
            *typed,
            "192.0.2.11:43131",
            source.name,
        ]


def test_figures_and_steps_follow_from_arithmetic(pping):
    folder = write_inputs(pping.folder / "in", steps=STEPS)
    book = openpyxl.Workbook()
    for row in ["A title"], [], ["chatcmpl-a--1"], ["10.0.0.1:7 sum"], ["10.0.0.1:7", "t40-P-b1 500", "t42-d-b2 500"]:
        book.active.append(row)
    book.save(folder / "a--1_statistic.xlsx")
    analyse(pping, folder)
    row = by_id(pping)["a--1"]
    figures = ["duration_ms", "add_to_schedule_ms", "schedule_to_prefill_ms", "ttft_ms", "tpot_ms", "total_tokens"]
    assert [float(row[name]) for name in figures] == [3000, 250, 500, 750, 100, 1511]
    assert row["tpot_category"] == "poor"
    steps = [span for span in spans(pping.folder / "out") if "step_type" in span["args"]]
    assert sorted((s["args"]["request_key"], s["name"].split(":")[0], s["args"]["forward_time"]) for s in steps) == [
        ("chatcmpl-a--1", "Decode-t42-d-b2", 1.25),
        ("chatcmpl-a--1", "Prefill-t40-p-b1", 400.5),
        ("chatcmpl-a--10", "Decode-t2-d-b2", 1.25),
        ("chatcmpl-a--10", "Prefill-t1-p-b1", 0),
    ]
    story = json.loads(pping("requests", folder, "--id", "chatcmpl-a--1", "--json").stdout)
    assert (story["request_id"], story["row"]["ttft_ms"], len(story["worker_steps"])) == ("a--1", 750, 2)
    assert "matches 2 requests" in pping("requests", folder, "--id", "a--", status=2).stderr


def docker(text):
    return json.dumps({"log": f"\x1b[36m{text}\x1b[0m\n", "stream": "stderr", "time": "2026-03-04T02:15:30.1Z"})


SAVED_LOGS = {
    "bom and crlf": {"logs_1.log": "\r\n".join(LOG).encode("utf-8-sig")},
    "utf-16": {"logs_1.LOG": "\r\n".join(LOG).encode("utf-16")},
    "utf-16 unmarked": {"logs_1.log": "\n".join(LOG).encode("utf-16-be")},
    "gb18030": {"logs_1.log": "\n".join(["工具调用超时", *LOG]).encode("gb18030")},
    "decimal commas": {"logs_1.log": re.sub(r"(time:\d+)\.", r"\1,", "\n".join(LOG)).encode()},
    "docker": {"router-json.log": "\n".join(map(docker, LOG)).encode()},
    "kubernetes": {"logs_1.log": "".join(f"2026-03-04T02:15:30.1Z stderr F {text}\n" for text in LOG).encode()},
    "run together": {"logs_1.log": "".join([LOG[0][:-60], *(f"{text} " for text in LOG)]).encode()},
    "rotated": {
        "logs_1.log.2.gz": gzip.compress("\n".join(LOG[:2]).encode()),
        "logs_1.log.1": "\n".join(LOG[1:4]).encode(),
        "logs_1.log": LOG[4].encode(),
        "~$a--1_statistic.xlsx": b"\x05owner",
        "vllm.log": b"INFO started\n",
    },
}


@pytest.mark.parametrize("form", SAVED_LOGS)
def test_a_log_as_people_save_it_gives_the_same_files(pping, form):
    analyse(pping, write_inputs(pping.folder / "clean"), out="expected")
    folder = write_inputs(pping.folder / "saved", log=None)
    (folder / "vllm_schedule_001.json").write_text(json.dumps({"request": ENTRIES}), encoding="utf-16")
    for name, content in SAVED_LOGS[form].items():
        (folder / name).write_bytes(content)
    assert len(analyse(pping, folder)["problems"]) == (form == "run together")
    pattern = "request_*" if form == "decimal commas" else "*"
    assert contents(pping.folder / "out", pattern) == contents(pping.folder / "expected", pattern)


@pytest.mark.parametrize(("encoding", "name"), [("latin-1", "Müller"), ("gb18030", "会话"), ("utf-8", "会话")])
def test_an_id_late_in_a_log_is_read_in_its_encoding(pping, encoding, name):
    # Another writer has cut a character of UTF-8 in two.
    torn = "会".encode()[:2] if encoding == "utf-8" else b""
    events = "\n".join([line("start", 1, name), line("end", 2, name)]).encode(encoding)
    (path := pping.folder / "logs_1.log").write_bytes(b"INFO waiting\n" * 50_000 + torn + b"\n" + events)
    analyse(pping, path)
    assert list(by_id(pping)) == [name]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gb18030"])
def test_a_table_as_a_spreadsheet_saves_it_gives_the_same_files(pping, encoding):
    analyse(pping, write_inputs(pping.folder / "clean", steps=STEPS), out="expected")
    (folder := pping.folder / "saved").mkdir()
    with open(pping.folder / "expected" / ENHANCED, newline="", encoding="utf-8") as file:
        tables = {ENHANCED: list(csv.reader(file)), WORKER: STEPS}
    for name, (header, *rows) in tables.items():
        rows = [[re.sub(r"^(\d+)\.(\d+)$", r"\1,\2", str(cell)) for cell in row] for row in rows]
        header = [f" {column.replace('_', ' ').title()} " for column in header]
        write_csv(
            folder / name,
            [["请求, March", "request id", "step start time"], [], header, rows[0], [""] * 9, *rows[1:]],
            encoding,
            delimiter=";",
        )
    assert analyse(pping, folder)["problems"] == []
    ours, expected = contents(pping.folder / "out"), contents(pping.folder / "expected")
    del ours["analysis_summary.txt"]
    assert len(ours) == 7 and ours == {name: expected[name] for name in ours}


def test_bad_files_are_named_and_the_others_used(pping):
    entries = ENTRIES | {"chatcmpl-null": None, "chatcmpl-会话--0": entry(6, 6.5, 0, 0) | {"prefill_done_tick": "soon"}}
    folder = write_inputs(pping.folder / "in", [*LOG, line("end", 7, "x").replace("time:", "time:x")], entries)
    (folder / "vllm_schedule_002.json").write_text(json.dumps({"request": {"b": entry(1, 2, 3, 4), "c": {}}})[:-3])
    (folder / "logs_2.log.gz").write_bytes(gzip.compress(b"hello\n" * 9999)[:-20])
    (folder / "b_statistic.xlsx").write_text("not a workbook")
    write_csv(folder / "x IntegratedWorker pid=1.csv", [STEPS[0][:2], STEPS[1][:2]])
    write_csv(folder / WORKER, [STEPS[0], [], STEPS[1][:3], STEPS[2], ["t", "1.77259E+09", *STEPS[3][2:]]])
    summary = analyse(pping, folder)
    for place in [
        'logs_1.log: line 6: the time "x1772590537.000000" is not a number',
        'vllm_schedule_001.json: entry "chatcmpl-null" has no',
        'prefill_done_tick "soon" is not a number',
        'vllm_schedule_002.json: line 1, after the entry "b": not valid JSON of a dump: the file is cut off',
        "logs_2.log.gz: ",
        "b_statistic.xlsx: it cannot be read as an .xlsx workbook",
        "pid=1.csv: line 1: the header lacks the column step_finished_time",
        f"{WORKER}: line 3: the row has 3 cells",
        f'{WORKER}: line 5: step_start_time "1.77259E+09" was rounded by a spreadsheet',
    ]:
        assert place in pping.last.stderr
    assert sum(file["dropped"] for file in summary["files"]) == 4
    assert (summary["requests"], summary["worker_rows"], summary["join"]["engine_only"]["examples"]) == (3, 1, ["b"])
    assert by_id(pping)["会话--0"]["marks"] == "unfinished damaged"

    assert "contain no requests" in pping("requests", folder / "b_statistic.xlsx", "-o", "none", status=2).stderr
    assert "no inputs in" in pping("requests", write_inputs(pping.folder / "empty", None, None), status=2).stderr
    assert "selectors" in pping("requests", folder, "--last", "5s", status=2).stderr
    assert not (pping.folder / "none").exists()


def test_odd_requests_are_kept_and_marked(pping):
    log = [line("start", 1, "twice"), line("end", 2, "twice"), line("start", 3, "twice"), line("end", 9, "twice")]
    log += [line("end", 1, "early"), line("start", 2, "early"), line("end", 3, "skewed"), line("start", 1, "skewed")]
    folder = write_inputs(pping.folder / "in", log, {"chatcmpl-skewed": entry(2, 1.5, 2.5, 3)})
    analyse(pping, folder)
    columns = ["marks", "duration_ms", "total_events", "add_to_schedule_ms"]
    assert {id: [row[name] for name in columns] for id, row in by_id(pping).items()} == {
        "twice": ["repeated", "1000.000", "4", ""],
        "early": ["unfinished out_of_order", "", "2", ""],
        "skewed": ["out_of_order", "2000.000", "2", ""],
    }


def test_ids_that_do_not_match_are_shown_and_then_matched_by_application(pping):
    shown = pping("requests", write_inputs(pping.folder / "in", entries={"cmpl-9": entry(1, 2, 3, 4)})).stdout
    assert "0 of 3 requests matched" in shown and "a--1, a--10" in shown and "cmpl-9" in shown
    summary = analyse(pping, write_inputs(pping.folder / "in", entries={"chatcmpl-a": entry(1, 2, 3, 4)}))
    assert (summary["join"]["matched"], summary["marks"]["matched_by_app"]) == (2, 2)


def test_ids_stay_text_and_come_back_unchanged(pping):
    log = [line(event, at, id, app=id) for id in FORMULAS for event, at in [("start", 1), ("end", 2)]]
    analyse(pping, write_inputs(pping.folder / "in", log, None, [STEPS[0], ["=1+1", *STEPS[1][1:-1], "=A1"]]))
    for path in (pping.folder / "out").glob("*.csv"):
        assert not [cell for row in read_csv(path) for cell in row.values() if cell.startswith(tuple("=+-@"))]
    sheet = openpyxl.load_workbook(pping.folder / "out/all_IntegratedWorker.xlsx").active
    assert [(sheet[at].value, sheet[at].data_type) for at in ("A2", "G2")] == [("=1+1", "s"), ("=A1", "s")]
    summary = analyse(pping, pping.folder / "out/request_statistics.csv", out="again")
    assert sorted(row["request_id"] for row in summary["slowest"]) == sorted(FORMULAS)
    assert by_id(pping, out="again") == by_id(pping)


@pytest.mark.parametrize(
    "given, hint",
    [
        ({}, "capture"),
        ({"entries": None}, "vllm_schedule_"),
        ({"log": None}, "logs_"),
        ({"log": None, "entries": None, "steps": STEPS}, "logs_"),
    ],
)
def test_any_subset_gives_what_it_can_and_the_same_again_in_its_own_folder(pping, given, hint):
    folder = write_inputs(pping.folder / "in", **given)
    first, files = analyse(pping, folder, out="in"), contents(folder)
    assert first["requests"] == (2 if "log" in given else 3) and any(hint in text for text in first["missing"])
    assert (first["latencies"]["tpot_ns"] is None) == ("entries" in given)
    assert analyse(pping, folder, out="in") == first and contents(folder) == files


def test_a_table_of_the_scripts_is_joined_and_never_overwritten(pping):
    analyse(pping, write_inputs(pping.folder / "clean"), out="expected")
    folder = write_inputs(pping.folder / "in", log=None)
    rows = read_csv(pping.folder / "expected/request_statistics.csv")
    write_csv(folder / "request_statistics.csv", [list(rows[0])[:-2], *(list(row.values())[:-2] for row in rows)])
    shutil.copy(folder / "request_statistics.csv", pping.folder / "before.csv")
    first = analyse(pping, folder, out="in")
    assert analyse(pping, folder, out="in") == first and by_id(pping, out="in") == by_id(pping, out="expected")
    assert (folder / "request_statistics.csv").read_bytes() == (pping.folder / "before.csv").read_bytes()
