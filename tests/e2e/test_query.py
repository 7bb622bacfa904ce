"""`pping query`, compared with the report, with arithmetic, and with Python's SQLite on the Parquet export."""

import csv
import json
import re
import sqlite3
from collections import Counter

import duckdb
import pytest
from exported import LAUNCHES, ODD_NAME, SERVING, STALLS, TIMES, WORK, export, write_trace
from harness import kernels
from recordings import recording

TRACES = [
    "sglang-mi300x-decode-graph.json.gz",
    "train-nccl-rank0.json.gz",
    "vllm-moe-b200-eager.json.gz",
    "vllm-moe-rtx3090-graphs.json.gz",
]
STEPS = """
import marks
with gpu.capture() as graph:
    reduce(3)
replay = graph.instantiate()
scale(2)
for number in range(40):
    with marks.step(prefill=50 * (number % 7 == 0), decode=number % 3 + 1):
        marks.push(f"layer {number % 4}"); saxpy(number % 5); marks.pop()
        replay(); scale(number % 2)
"""
# Each way of reading a table: streamed, grouped, ordered, and looked up by keys, bounds or nothing.
STATEMENTS = [
    "SELECT * FROM kernels",
    "SELECT * FROM kernels ORDER BY name DESC, range, step DESC, start_ns",
    "SELECT range, phase, count(*), sum(own_time_ns), min(start_ns) FROM kernels GROUP BY range, phase",
    "SELECT range, count(*) FROM kernels WHERE step > 3.5 AND step <= 30 GROUP BY 1 ORDER BY 1",
    "SELECT step, count(*) FROM kernels WHERE name = 'SAXPY' COLLATE NOCASE AND step < '9' GROUP BY step",
    "SELECT count(*) FROM kernels WHERE step = 2 + 3 OR step = 7 * 2 OR name IN ('scale', 'none') OR range IS NULL",
    "SELECT s.phase, s.decode_tokens, k.name, count(*) FROM kernels k JOIN steps s USING (pid, step) GROUP BY 1, 2, 3",
    "SELECT k.start_ns, l.thread FROM kernels k LEFT JOIN launches l USING (correlation, name)",
    "SELECT k.start_ns, s.step FROM steps s FULL JOIN kernels k ON k.step = s.step + 20",
    "SELECT k.start_ns, s.step FROM kernels k RIGHT JOIN steps s ON k.step = s.step * 2 AND k.name = 'saxpy'",
    """SELECT r.time_ns, count(*) FROM ranges r
        JOIN kernels k ON k.time_ns BETWEEN r.time_ns AND r.time_ns + r.duration_ns GROUP BY 1""",
    "SELECT s.step, (SELECT count(*) FROM kernels WHERE phase = s.phase AND step < s.step / 1.5) FROM steps s",
    "SELECT s.step, (SELECT count(*) FROM kernels WHERE step = s.step || '' OR step = s.step - 1) FROM steps s",
    "SELECT a.name, b.name, count(*) FROM launches a JOIN launches b ON a.range IS b.range GROUP BY 1, 2",
    "SELECT count(*), sum(a.step * b.step) FROM steps a, steps b",
    "SELECT name, start_ns - lag(start_ns) OVER (PARTITION BY name ORDER BY start_ns) FROM kernels",
    "SELECT name, max(start_ns) FROM kernels",
    "SELECT DISTINCT name, via_graph FROM kernels ORDER BY 1, 2",
    "SELECT stall, pc, line, sum(samples), sum(not_issued) FROM samples GROUP BY 1, 2, 3",
]


def query(pping, sql, *arguments):
    pping.last = pping("query", *(arguments or ["capture"]), "--sql", sql, "--format", "json")
    return [tuple(row.values()) for row in json.loads(pping.last.stdout)]


def listed_tables(pping):
    text = pping("query", "--help", env={"COLUMNS": "1000"}).stdout.partition("Tables:\n")[2]
    common, *tables = (" ".join(part.split()) for part in text.split("\n\n") if part.startswith("  "))
    common = common.removeprefix("Every table has ").rstrip(".").split(", ")
    return {table.partition(":")[0]: {*common, *table.rpartition(". ")[2].split(", ")} for table in tables}


@pytest.fixture
def trace(pping):
    return write_trace(pping.folder / "trace.json")


def test_a_capture_has_its_launches_times_and_stalls(pping):
    pping.run(WORK)
    expected = [(name, LAUNCHES[name], TIMES[name]) for name in sorted(TIMES)]
    assert query(pping, "SELECT name, count(*), sum(own_time_ns) FROM kernels GROUP BY name") == expected
    assert "SIMULATED" in pping.last.stderr
    assert query(pping, "SELECT name, sum(launches), sum(own_time_ns) FROM kernel_totals GROUP BY name") == expected
    assert dict(query(pping, "SELECT stall, sum(samples) FROM samples GROUP BY 1")) == STALLS


def test_the_selectors_choose_the_rows(pping):
    pping.run(SERVING)
    for table, count in [("kernels", "count(*)"), ("kernel_totals", "sum(launches)")]:
        sql = f"SELECT phase, {count} FROM {table} GROUP BY 1"
        assert query(pping, sql) == [("decode", 12), ("prefill", 2)] and "--include-startup" in pping.last.stderr
        assert query(pping, sql, "capture", "--include-startup") == [("decode", 12), ("prefill", 2), ("startup", 5)]
        assert query(pping, sql, "capture", "--tokens", "100") == [("prefill", 2)]
        assert query(pping, sql, "capture", "--from", "2099-01-01T00:00:00Z") == []


def test_the_tables_and_the_answers_are_those_of_sqlite_on_the_parquet_export(pping):
    pping.run(STEPS, "--record", "nvtx")
    fleet, listed = export(pping, "parquet", "fleet", "capture", "--include-startup"), listed_tables(pping)
    oracle, exported = sqlite3.connect(":memory:"), {folder.name for folder in fleet.iterdir()}
    assert {"kernels", "launches", "steps", "ranges", "samples"} <= exported < listed.keys()
    for name in exported:
        source = f"read_parquet('{fleet}/{name}/**/*.parquet', hive_partitioning=1, hive_types_autocast=0)"
        rows = duckdb.sql(f"SELECT * FROM {source}")
        assert set(rows.columns) == listed[name]
        affinities = {"VARCHAR": "TEXT", "DOUBLE": "REAL"}
        columns = (
            f"[{own}] {affinities.get(str(kind), 'INTEGER')}"
            for own, kind in zip(rows.columns, rows.types, strict=True)
        )
        oracle.execute(f"CREATE TABLE {name} ({', '.join(columns)})")
        oracle.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(rows.columns))})", rows.fetchall())
    for sql in STATEMENTS:
        ours, theirs = query(pping, sql, "capture", "--include-startup"), oracle.execute(sql).fetchall()
        is_ordered = "ORDER BY" in sql and "OVER" not in sql
        assert ours and (ours == theirs if is_ordered else Counter(ours) == Counter(theirs)), sql


def test_groups_and_joins_span_several_sorted_runs_and_need_no_file_afterwards(pping):
    """With all its columns a row has 40 values, so these 120,000 are sorted in three runs."""
    many = [
        {"ph": "X", "cat": "kernel", "name": f"k{at * 7 % 10}", "ts": 9 * at, "dur": at % 9 + 1}
        for at in range(120_000)
    ]
    (trace := pping.folder / "many.json").write_text(json.dumps({"traceEvents": many}))
    every = f"coalesce({', '.join(f'b.[{name}]' for name in sorted(listed_tables(pping)['kernels']))})"
    sql = f"""SELECT b.name, count({every}), sum(b.duration_ns) FROM kernels b GROUP BY b.name
        UNION ALL SELECT 'pairs', count({every}), sum(b.name < a.name)
        FROM (SELECT * FROM kernels WHERE name = 'k3') a CROSS JOIN kernels b ON b.start_ns = a.start_ns + 9000"""
    times = Counter()
    for event in many:
        times[event["name"]] += 1000 * event["dur"]
    # k3 is at each index that ends in 9, the last one too, and k0 follows it.
    expected = [(name, 12_000, times[name]) for name in sorted(times)] + [("pairs", 11_999, 11_999)]
    pping.env["TMPDIR"] = str(pping.folder)
    assert query(pping, sql, trace) == expected
    assert list(pping.folder.iterdir()) == [trace]


@pytest.mark.parametrize("name", TRACES)
def test_the_sums_of_a_real_trace_are_those_of_the_report(pping, name):
    path = recording(f"traces/{name}")
    columns = "name, module, operator, shapes, operator_size"
    sql = f"""SELECT 0, {columns}, sum(own_time_ns), sum(duration_ns), count(*) FROM kernels GROUP BY {columns}
        UNION ALL SELECT 1, {columns}, sum(own_time_ns), sum(duration_ns), sum(timed_launches)
        FROM kernel_totals GROUP BY {columns}"""
    found = query(pping, sql, path)
    rows, totals = ([row[1:] for row in found if row[0] == table] for table in (0, 1))
    assert rows == totals

    def added(pairs):
        sums = Counter()
        for key, time in pairs:
            sums[key] += time or 0
        return +sums

    report = pping.report("--by", "operator", capture=path)
    assert added((row[0], row[5]) for row in rows) == added(
        (own["name"], own["own_time_ns"]) for own in report["kernels"]
    )
    operators = [((own["operator"], str(own["shapes"]), own["size"]), own["own_time_ns"]) for own in report["groups"]]
    assert added(((row[2], str(json.loads(row[3] or "null")), row[4]), row[5]) for row in rows) == added(operators)
    modules = pping.report("--by", "module", capture=path)["groups"]
    modules = [(None if own["label"].startswith("(") else own["label"], own["own_time_ns"]) for own in modules]
    assert added((row[1], row[5]) for row in rows) == added(modules)
    known = json.loads(recording("traces/expected.json").read_text())[name]
    assert [sum(row[7] for row in rows), sum(row[6] for row in rows)] == [known["kernels"], known["kernel_time_ns"]]


def assert_only_the_totals_are_complete(pping, why):
    report = pping.report()
    expected = {
        name: (row["launches"], row["own_time_ns"], row["time_estimated"]) for name, row in kernels(report).items()
    }
    sql = "SELECT name, sum(launches), sum(own_time_ns), max(time_estimated) FROM kernel_totals GROUP BY 1"
    assert {name: tuple(rest) for name, *rest in query(pping, sql)} == expected != {}
    assert "use the table kernel_totals" not in pping.last.stderr
    assert query(pping, "SELECT count(*) FROM kernels")[0][0] < report["totals"]["launches"]
    assert why in pping.last.stderr and "use the table kernel_totals" in pping.last.stderr
    assert any(why in note for (note,) in query(pping, "SELECT note FROM missing"))


def test_graphs_that_were_timed_as_wholes_are_in_the_totals_as_estimates(pping):
    assert pping.run(WORK, "--graphs", "whole")["totals"]["estimated_time_ns"] > 0
    assert_only_the_totals_are_complete(pping, "graph replays were timed as")


def test_events_that_have_expired_are_still_in_the_totals(pping):
    pping.run("for grid in range(1, 61):\n    saxpy(1000, grid)", "--max-size", "64K")
    assert_only_the_totals_are_complete(pping, "no longer contains individual events")


@pytest.mark.parametrize(
    ("sql", "line", "column", "words"),
    [
        ("SELEC 1", 1, 1, "syntax error"),
        ("SELECT name,\n\t'é', nme\nFROM kernels", 2, 7, "own_time_ns"),
        ('SELECT 1 FROM kernels WHERE phase = "decode"', 1, 37, "single-quotes"),
        ("SELECT 'kernel' FROM /* kernel */ kernel", 1, 35, "The tables are kernels, "),
        ("SELECT 1 FROM kernels JOIN steps USING (nothing_)", 1, 41, "cannot join"),
        ("SELECT name FROM kernels ORDER BY 2", 1, 26, "out of range"),
        ("SELECT name FROM kernels WHERE ", 1, 31, "incomplete"),
        ("SELECT ';' ; -- ;\n SELECT 2;", 2, 2, "only one statement"),
        ("SELECT ?", 1, 8, "parameter"),
        ("-- nothing", 1, 1, "empty"),
        ("SELECT " + "1, " * 900 + "oops, " + "2, " * 900 + "3", 1, 2708, "no such column"),
    ],
    ids=range(11),
)
def test_a_bad_statement_gets_its_position_before_any_input_is_read(pping, sql, line, column, words):
    result = pping("query", "absent", "--sql", sql, status=2)
    first, shown, caret, *_ = result.stderr.splitlines()
    assert (
        result.stdout == "" and f"line {line}, column {column}:" in first and words in " ".join(result.stderr.split())
    )
    assert caret.strip() == "^" and len(shown) <= 140
    assert shown[len(caret) - 1 :].split()[:1] == sql.splitlines()[line - 1][column - 1 :].split()[:1]


def test_no_statement_writes_or_reaches_another_file(pping, trace):
    with sqlite3.connect(pping.folder / "other.db") as other:
        other.execute("CREATE TABLE secrets AS SELECT 'hidden'")
    other.close()
    before = {path: path.read_bytes() for path in pping.folder.iterdir()}
    for sql in [
        "ATTACH 'other.db' AS other",
        "ATTACH 'new.db' AS other",
        "VACUUM INTO 'new.db'",
        "VACUUM",
        "REINDEX",
        "BEGIN",
        "PRAGMA temp_store_directory = '.'",
        "SELECT * FROM PRAGMA_database_list",
        "SELECT count(*) FROM pragma_table_info('kernels')",
        "SELECT LOAD_EXTENSION('./other.db')",
        "SELECT fts3_tokenizer('simple')",
        "SELECT readfile('other.db')",
        "SELECT writefile('new.db', 'x')",
        "CREATE TEMP TABLE copy AS SELECT * FROM kernels",
        "WITH one AS (SELECT 1) DELETE FROM kernels RETURNING name",
        "DROP TABLE kernels",
        "SELECT 1; ATTACH 'new.db' AS other",
    ]:
        result = pping("query", trace, "--sql", sql, status=2)
        assert result.stdout == "" and "SQL error at line 1" in result.stderr, sql
    assert {path: path.read_bytes() for path in pping.folder.iterdir()} == before
    assert query(pping, "; SELECT sum(value) FROM json_each('[1, 2]'); -- fine", trace) == [(3,)]
    assert {name for (name,) in query(pping, "SELECT name FROM sqlite_schema", trace)} == listed_tables(pping).keys()


def test_every_value_survives_json_and_is_harmless_in_csv_and_on_a_terminal(pping, trace):
    sql = """SELECT 9223372036854775807 AS a, -1e999 AS a, 0.1 + 0.2 AS a_2, x'00ff' AS "=b", NULL AS c, -5 AS d,
        '=1+1' AS e, char(155, 8238, 127) AS f, CAST(x'ff' AS TEXT) AS g, name FROM kernels WHERE duration_ns = 1"""
    shown = {form: pping("query", trace, "--sql", sql, "--format", form).stdout for form in ("table", "csv", "json")}
    assert not any(re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", text) for text in shown.values())
    names = ["a", "a_3", "a_2", "=b", "c", "d", "e", "f", "g", "name"]
    values = [2**63 - 1, float("-inf"), 0.1 + 0.2, "00FF", None, -5, "=1+1", "\x9b\u202e\x7f", "\ufffd", ODD_NAME]
    assert json.loads(shown["json"], parse_constant=pytest.fail) == [dict(zip(names, values, strict=True))]
    header, row = csv.reader(shown["csv"].splitlines(keepends=True))
    assert header[3] == "'=b" and row[:7] == [str(2**63 - 1), "-9e999", str(0.1 + 0.2), "00FF", "", "-5", "'=1+1"]
    assert shown["table"].splitlines()[1].split()[:5] == [str(2**63 - 1), "-Inf", str(0.1 + 0.2), "00FF", "NULL"]
    empty = [pping("query", trace, "--sql", "SELECT 1 AS n WHERE 0", "--format", form).stdout for form in shown]
    assert empty == ["n\n", "n\n", "[]\n"]


@pytest.mark.parametrize("form", ["table", "csv", "json"])
def test_an_endless_result_is_streamed_and_ends_quietly_with_its_pipe(pping, trace, form):
    sql = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n"
    process = pping.start([pping.binary, "query", trace, "--sql", sql, "--format", form])
    assert "2000" in [process.stdout.readline() for _ in range(2001)][-1]
    process.stdout.close()
    assert (process.wait(60), process.stderr.read()) == (0, "")


def test_a_statement_that_fails_while_it_runs_says_why(pping, trace):
    for sql, words in [("SELECT sum(time_ns * 4) FROM kernels", "total()"), ("SELECT randomblob(9e8)", "Select less")]:
        result = pping("query", trace, "--sql", sql, status=2)
        assert result.stdout == "" and words in result.stderr
