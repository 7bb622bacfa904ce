"""`pping top`, through a pseudo-terminal and through a pipe."""

import fcntl
import os
import pty
import re
import select
import signal
import subprocess
import termios
import time

import pytest
import timelines
from harness import wait_until

ENTER_SCREEN, LEAVE_SCREEN, SHOW_CURSOR = "\x1b[?1049h", "\x1b[?1049l", "\x1b[?25h"
DOWN, END, PAGE_UP = "\x1b[B", "\x1b[F", "\x1b[5~"


class Terminal:
    def __init__(self, pping, *arguments, lines=24, columns=100):
        self.master, self.slave = pty.openpty()
        self.resize(lines, columns)
        self.modes, self.output = termios.tcgetattr(self.slave), b""
        self.process = subprocess.Popen(
            [pping.binary, "top", *arguments],
            **dict.fromkeys(["stdin", "stdout", "stderr"], self.slave),
            cwd=pping.folder,
            env=pping.env | {"TERM": "xterm"},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        pping.started.append(self.process)

    def resize(self, lines, columns):
        self.lines = lines
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, bytes([lines, 0, columns, 0, 0, 0, 0, 0]))

    def press(self, keys):
        os.write(self.master, keys.encode())

    def read(self):
        while select.select([self.master], [], [], 0)[0]:
            self.output += os.read(self.master, 1 << 16)
        return self.output.decode(errors="replace")

    def screen(self):
        """The last frame, if it is whole and of the terminal's height. Each line begins by placing the cursor."""
        frame = re.split(r"\x1b\[\d+;1H", self.read().rpartition("\x1b[1;1H")[2])
        is_whole = len(frame) == self.lines and "q quit" in frame[-1]
        return "\n".join(re.sub(r"\x1b\[\d*[mK]", "", line) for line in frame) if is_whole else ""

    def shows(self, pattern):
        return wait_until(lambda: re.search(pattern, screen := self.screen(), re.DOTALL) and screen)

    def assert_restored(self, status):
        wait_until(lambda: self.read() and self.process.poll() is not None)
        assert self.process.returncode == status and termios.tcgetattr(self.slave) == self.modes
        after_last_frame = self.read().rpartition("\x1b[1;1H")[2]
        assert ENTER_SCREEN in self.read() and LEAVE_SCREEN in after_last_frame and SHOW_CURSOR in after_last_frame
        return after_last_frame.partition(LEAVE_SCREEN)[2]


def test_it_follows_the_running_collector_sorts_pauses_and_opens_a_kernel(pping):
    pping.collect()
    engine = pping.engine("while True:\n    saxpy(10); reduce(20); gpu.pause()")
    engine.paused()
    top = Terminal(pping, "--socket", pping.folder / "socket", "--last", "10m")
    screen = top.shows(r"> +66\.7% +10 +12\.0 .s +saxpy +global memory 80%.*33\.3% +20 +3\.00? .s +reduce +barrier 90%")
    assert screen.startswith("SIMULATED") and "still recording" in screen
    top.press("l")
    top.shows(r"launches↓.*reduce.*saxpy")
    top.press("p")
    top.shows("PAUSED")
    engine.resume()
    wait_until(lambda: pping.report()["totals"]["launches"] == 60)
    # Each report that arrives draws a frame, paused or not.
    frames = top.read().count("q quit")
    wait_until(lambda: top.read().count("q quit") >= frames + 2)
    assert "30 launches" in top.shows("PAUSED")
    top.press("p")
    top.shows("60 launches")
    top.press(DOWN + "\r")
    screen = top.shows("esc back")
    assert screen.startswith("SIMULATED") and "saxpy" in screen and "reduce" not in screen
    top.press(END)
    assert top.shows("No records were dropped").startswith("SIMULATED")
    top.press("\x1b")
    top.shows(r"\n> [^\n]*saxpy.*enter open")
    top.press("q")
    assert top.assert_restored(0) == ""


def many_kernels(pping):
    trace = timelines.Trace()
    for number in range(100):
        name = "evil\x1b]0;title\x07" if number == 50 else f"kernel_{number:03}"
        trace.kernel(number * 1000, number * 1000 + 10, number * 1000 + 200 - number, name)
    timelines.report(pping, trace)
    return "rank-0.json"


def test_it_scrolls_and_takes_any_size(pping):
    top = Terminal(pping, many_kernels(pping))
    assert "kernel_099" not in top.shows(r"> [^\n]*kernel_000.*1/100")
    top.press(END)
    assert "kernel_000" not in top.shows(r"> [^\n]*kernel_099.*100/100")
    top.resize(8, 70)
    screen = top.shows(r"> [^\n]*kernel_099")
    assert max(map(len, screen.splitlines()[:-1])) <= 70
    top.resize(1, 1)
    top.press(PAGE_UP + "\r" + END + "s")
    wait_until(lambda: re.search(r"\x1b\[1;1H[^H]*$", top.read()))
    top.resize(120, 100)
    top.shows("kernel_000.*evil.*kernel_099")
    assert "\x1b]" not in top.read() and "\x07" not in top.read()
    top.press("\x03")
    top.assert_restored(0)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_restores_the_terminal(pping, ending):
    top = Terminal(pping, many_kernels(pping))
    top.shows("kernel_000")
    top.process.send_signal(ending)
    top.assert_restored(128 + ending)


def test_an_error_is_printed_on_the_restored_terminal(pping):
    collector = pping.collect()
    top = Terminal(pping, "capture")
    top.shows("No kernel was launched")
    collector.send_signal(signal.SIGSTOP)
    (pping.folder / "capture/definitions.pping").unlink()
    assert "definitions.pping" in top.assert_restored(2)


def test_without_a_terminal_it_prints_one_table_of_the_only_collector(pping):
    # A runtime directory of its own, where no other test's collector is found.
    pping.env["PPING_RUNTIME_DIR"] += f"/{os.getpid()}"
    assert "no collector is running" in pping("top", status=2).stderr
    command = pping.script("while True:\n    saxpy(); reduce(3); time.sleep(0.1)")
    run = pping.start([pping.binary, "run", "-o", "capture", "--simulate", pping.profile(), "--", *command])
    try:
        table = wait_until(lambda: "reduce" in (text := pping("top", status=None).stdout) and text)
        assert table.startswith("SIMULATED") and "\x1b" not in table
        by_launches = pping("top", "--sort", "launches").stdout
        assert by_launches.index("reduce") < by_launches.index("saxpy")
        assert "No kernel was launched" in pping("top", "--from", str(int(time.time()) + 1000)).stdout
    finally:
        run.terminate()
        run.wait(60)
    once = Terminal(pping, "capture", "--once")
    wait_until(lambda: "Lost" in once.read())
    assert once.process.wait(30) == 0 and "saxpy" in once.read() and ENTER_SCREEN not in once.read()
