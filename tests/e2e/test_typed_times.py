"""Every time that a command prints can be given back to --from and --to, and to the API."""

import json
import re

import pytest
from timelines import Trace
from web import serve

#: A POSIX rule, which needs no database of time zones.
BERLIN = {"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}


def write_steps(pping, clock=0):
    """Step N begins at N ms and launches N kernels of 10 us. The gap before step 4 is the longest."""
    trace = Trace(clock=clock)
    for number in range(1, 6):
        begin = 1000 * number
        trace.add("user_annotation", f"ProfilerStep#{number}", begin, begin + 1000)
        for place in range(number):
            launch = begin + 20 * place + (500 if number == 4 else 10)
            trace.kernel(launch, launch + 5, launch + 15)
    (pping.folder / "trace.json").write_text(json.dumps({"traceEvents": trace.events}))


def launches(pping, *flags):
    return json.loads(pping("report", "trace.json", "--json", *flags, env=BERLIN).stdout)["totals"]["launches"]


@pytest.mark.parametrize("clock", [0, -1_700_000_000_000_000], ids=["dated", "undated"])
def test_offsets_steps_and_printed_times_select_the_same_work(pping, clock):
    write_steps(pping, clock)
    api = serve(pping, "trace.json")
    # The trace begins in a whole second, so offsets count from there.
    for start, end, expected in [
        ("3ms", "0.004 s", 3),
        ("+2000 µs", "4000000ns", 2 + 3),
        ("step 3", "step 3", 3),
        ("2", "step 4 of rank 0" if api("inputs")["ranks"] else "4", 2 + 3 + 4),
    ]:
        assert launches(pping, "--from", start, "--to", end) == expected
        assert api("report", **{"from": start, "to": end})["totals"]["launches"] == expected

    text = pping("report", "trace.json", "--timeline", env=BERLIN).stdout
    longest_gap = re.search(r"\d\d:\d\d:\d\d\.\d{6} CET|\d\.\d{6} s", text[text.index("longest idle gaps") :])[0]
    assert longest_gap == ("0.003065 s" if clock else "23:13:20.003065 CET")
    assert launches(pping, "--from", longest_gap) == 4 + 5
    assert "no step 6" in pping("report", "trace.json", "--from", "step 6", status=2).stderr


def test_a_date_is_read_in_the_zone_that_it_names(pping):
    write_steps(pping)
    printed = re.search(r"from (\S+ \S+ CET)", pping("report", "trace.json", env=BERLIN).stdout)[1]
    assert printed == "2023-11-14 23:13:20 CET"
    assert launches(pping, "--from", printed) == 15
    for text in (
        f"{printed} +3 ms",
        "2023-11-14 22:13:20.003 UTC",
        "14:13:20.003 -08:00",
        "2023-11-15 03:43:20.003 +0530",
    ):
        assert launches(pping, "--from", text) == 3 + 4 + 5
    assert "+01:00" in pping("report", "trace.json", "--from", printed, env={"TZ": "UTC"}, status=2).stderr
