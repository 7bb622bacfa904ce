"""Everything that can befall the collector, crossed with everything that an engine can do to its own process."""

import functools
import json
import signal
import socket
import subprocess

import pytest
from accounting import assert_accounted, assert_nothing_invented
from c_engines import build_engine
from harness import assert_exact, cubin, kernels, notes, wait_until
from sandboxes import needs_own_tables, own_table
from small_disk import SmallDisk

SENT = {"saxpy": 15, "reduce": 3}
# What `programs/fault_engine.c` does; the most further launches of `reduce`; and what the report must say of it.
BEHAVIOURS = {
    "ends_normally": (0, None),
    "forks": (0, None),
    "closes_descriptors": (0, None),
    "execs": (0, "without running its exit handlers"),
    "calls__exit": (0, "without running its exit handlers"),
    "dies_within_a_record": (999, "without running its exit handlers"),
    "exits_under_threads": (300_000, "launched while the program exited"),
}


def connected(pping):
    return json.loads(pping("ctl", "status", "--json", "--socket", "socket").stdout)["engines"]


class Healthy:
    """A collector's fate, in the order of the methods. The engine pauses for the two in the middle."""

    capture, flags = "capture", []
    # What the report must say if that fate costs anything.
    says = None
    # Whether the engine is read to its end.
    sees_the_end = True

    def __init__(self, pping):
        self.pping = pping

    def start(self):
        self.collector = self.pping.collect(*self.flags, capture=self.capture)

    def before(self):
        self.start()

    def first_pause(self):
        wait_until(lambda: connected(self.pping))

    def second_pause(self):
        pass

    def after(self):
        self.pping.complete(self.collector)

    def start_and_meet(self):
        self.start()
        self.sees_the_end = True
        wait_until(lambda: connected(self.pping) == 1)


class Absent(Healthy):
    says, sees_the_end = "no process initialized CUDA", False

    def before(self):
        pass

    def first_pause(self):
        pass

    def after(self):
        self.start()
        super().after()


class Late(Absent):
    def second_pause(self):
        self.start_and_meet()
        self.says = None

    after = Healthy.after


class Stopped(Healthy):
    def before(self):
        self.start()
        self.collector.send_signal(signal.SIGSTOP)

    def first_pause(self):
        pass

    def after(self):
        # So that its one look at the engine is its last.
        self.collector.send_signal(signal.SIGTERM)
        self.collector.send_signal(signal.SIGCONT)
        assert self.collector.wait(60) == 0


class Killed(Healthy):
    says, sees_the_end = "collector was killed", False

    def first_pause(self):
        wait_until(lambda: self.pping.report()["source"]["modes"] == ["sample", "trace"])
        self.collector.kill()
        self.collector.wait()

    def after(self):
        pass


class KilledAndRestarted(Killed):
    second_pause, after = Healthy.start_and_meet, Healthy.after


class RestartedTooLate(Healthy):
    says, sees_the_end = "did not connect to the next", False

    def first_pause(self):
        super().first_pause()
        self.pping.complete(self.collector)

    def after(self):
        self.start()
        super().after()


class Restarted(RestartedTooLate):
    def second_pause(self):
        self.start_and_meet()
        self.says = None

    after = Healthy.after


class OfAnotherVersion(Healthy):
    """A relay raises the version in the greeting, so that each real side meets the other as one of another release."""

    says, sees_the_end = "its library uses protocol version", False

    def before(self):
        self.start()
        place = self.pping.folder / "socket"
        place.rename(place.with_name("behind"))
        self.relay, self.onward = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
        self.relay.settimeout(60)
        self.relay.bind(str(place))
        self.relay.listen()

    def first_pause(self):
        self.engine, _ = self.relay.accept()
        greeting, descriptors, *_ = socket.recv_fds(self.engine, 12, 3)
        version = int.from_bytes(greeting[8:], "little") + 1
        self.onward.connect(str(self.pping.folder / "behind"))
        socket.send_fds(self.onward, [greeting[:8] + version.to_bytes(4, "little")], descriptors)
        for descriptor in descriptors:
            socket.close(descriptor)
        self.engine.sendall(b"an answer that only a later library would understand")

    def after(self):
        super().after()
        assert "pping lib-path" in self.collector.stderr.read()
        for end in self.engine, self.relay, self.onward:
            end.close()


class DiskFull(Healthy):
    # With these flags each batch begins a file, so that the first one on the full disk fails.
    capture, flags = "disk/capture", ["--retain", "10s"]
    says, sees_the_end = "No space left on device", False

    def before(self):
        self.disk = SmallDisk(self.pping)
        self.start()

    def first_pause(self):
        wait_until(lambda: self.pping.report(capture=self.capture)["kernels"])
        self.disk.fill()

    def second_pause(self):
        # A reader learns of it while the disk is still full.
        wait_until(lambda: self.says in notes(self.pping.report(capture=self.capture)) or self.disk.fill())

    def after(self):
        self.disk.fill()
        self.collector.send_signal(signal.SIGTERM)
        assert self.collector.wait(60) == 2 and self.says in self.collector.stderr.read().splitlines()[-1]


class DiskHasRoomAgain(DiskFull):
    sees_the_end = True

    def second_pause(self):
        super().second_pause()
        self.disk.make_room()

    after = Healthy.after


FATES = [Healthy, Absent, Late, Stopped, Killed, KilledAndRestarted, Restarted, RestartedTooLate, OfAnotherVersion]
FATES += [DiskFull, DiskHasRoomAgain]


@functools.cache
def without_the_profiler(program, behaviour, standin):
    command, env = [program, cubin(), behaviour], {"LD_LIBRARY_PATH": standin}
    result = subprocess.run(command, env=env, input="\n\n", capture_output=True, text=True, timeout=60)
    assert "result" in result.stdout and result.returncode in (7, -signal.SIGKILL), result.stderr
    return result.returncode, result.stdout, result.stderr.splitlines()


@pytest.mark.parametrize(
    "behaviour",
    [pytest.param(name, marks=[needs_own_tables] if name == "closes_descriptors" else []) for name in BEHAVIOURS],
)
@pytest.mark.parametrize("fate", FATES)
def test_the_engine_is_unharmed_and_no_loss_is_silent(pping, fate, behaviour):
    program, (further, says) = build_engine(pping, "fault_engine"), BEHAVIOURS[behaviour]
    fate = fate(pping)
    fate.before()
    # Naming frames would be most of the work.
    engine = pping.engine([program, cubin(), behaviour], {"PPING_STACKS": "off"})
    for pause in fate.first_pause, fate.second_pause:
        engine.paused()
        if behaviour == "closes_descriptors":
            own_table(engine, "pping-files")
        pause()
        engine.resume()
    status, stdout, stderr = without_the_profiler(program, behaviour, pping.injection()["LD_LIBRARY_PATH"])
    lines = engine.finish(status).splitlines()
    ours = [line for line in lines if line.startswith("pping: ")]
    assert ("paused\n" * 2 + engine.stdout, [line for line in lines if line not in ours]) == (stdout, stderr)
    assert len(ours) <= 1
    fate.after()

    report, sent = pping.report(capture=fate.capture), SENT | {"reduce": SENT["reduce"] + further}
    expected = [words for words in (fate.says, fate.sees_the_end and says) if words]
    assert all(words in notes(report) for words in expected), notes(report)
    if not report["processes"]:
        # No collector has met it. Only one that had to refuse it knows of a loss.
        assert fate.says and not report["kernels"]
        assert report["loss"]["is_lower_bound"] == isinstance(fate, OfAnotherVersion)
    elif isinstance(fate, DiskHasRoomAgain) and not says:
        # The totals wait in memory, but single events may not have.
        assert_exact(report, sent)
    else:
        assert assert_accounted(report, sent) == (not expected), notes(report)
        if not expected:
            assert_exact(report, sent)
        elif fate.sees_the_end and not isinstance(fate, Killed):
            # A launch is in the ring before its call returns.
            launches = {name: row["launches"] for name, row in kernels(report).items()}
            assert launches["saxpy"] == SENT["saxpy"] and launches["reduce"] >= SENT["reduce"]
    assert "overwrote its ring" not in notes(report)


def test_a_peer_that_hangs_up_on_every_greeting_costs_the_engine_nothing(pping):
    with socket.socket(socket.AF_UNIX) as peer:
        peer.settimeout(60)
        peer.bind(str(pping.folder / "socket"))
        peer.listen()
        engine = pping.engine("saxpy(5); gpu.pause(); saxpy(5)")
        engine.paused()
        for _ in range(3):
            peer.accept()[0].close()
    collector = pping.collect()
    engine.resume()
    engine.finish()
    pping.complete(collector)
    assert_exact(pping.report(), {"saxpy": 10})


def test_events_that_a_full_disk_cost_are_marked_and_none_outruns_its_definitions(pping):
    disk = SmallDisk(pping)
    collector = pping.collect(capture="disk/capture")
    disk.fill()
    pping.engine("saxpy(10)").finish()
    wait_until(lambda: "could not be written" in collector.stderr.readline())
    assert_nothing_invented(pping.report(capture="disk/capture"), {"saxpy": 10})
    disk.make_room()
    pping.engine("reduce(3)").finish()
    pping.complete(collector)
    report = pping.report(capture="disk/capture")
    assert_exact(report, {"saxpy": 10, "reduce": 3})
    assert report["loss"]["is_lower_bound"] and kernels(report)["reduce"]["lines"]


def test_a_collector_that_cannot_start_on_a_full_disk_starts_once_there_is_room(pping):
    disk = SmallDisk(pping)
    disk.fill()
    assert "No space left" in pping("collect", "-o", "disk/capture", "--socket", "socket", status=2).stderr
    disk.make_room()
    pping.complete(pping.collect(capture="disk/capture"))
