"""Programs that close and reuse file descriptors which are not theirs."""

import sys

import pytest
from c_engines import build_engine
from harness import assert_exact, cubin, wait_until
from sandboxes import needs_own_tables, own_table, target, with_one_table


@needs_own_tables
@pytest.mark.parametrize("has_collector", [True, False])
def test_the_librarys_threads_never_close_or_take_a_descriptor_of_the_programs(pping, has_collector):
    collector = has_collector and pping.collect()
    pping.engine([build_engine(pping, "reused_descriptors"), cubin(), "2"], {"PPING_HOST_RATE": "1000"}).finish()
    if collector:
        pping.complete(collector)
        assert_exact(pping.report(), {"saxpy": 15})


@needs_own_tables
def test_the_librarys_threads_keep_none_of_the_programs_files_open(pping):
    collector = pping.collect()
    # The program's files lie below, between and above the library's two.
    script = f"""if True:
        import os, gpu
        files = [os.open(f"file{{index}}", os.O_CREAT) for index in range(200)]
        os.close(files[10])
        os.close(files[100])
        gpu.start({str(cubin())!r})
        gpu.pause()
    """
    engine = pping.engine([sys.executable, "-c", script])
    engine.paused()

    def others(thread):
        files = map(target, own_table(engine, thread).iterdir())
        return [file for file in files if file.startswith(("pipe:", str(pping.folder)))]

    wait_until(lambda: others("pping-files") == others("pping-host") == [])
    engine.resume()
    engine.finish()
    pping.complete(collector)


def test_a_later_collector_is_found_at_a_path_too_long_for_a_socket_address(pping):
    socket = pping.folder / ("long" * 30) / "socket"
    socket.parent.mkdir()
    engine = pping.engine("saxpy(3); gpu.pause()", {"PPING_SOCKET": str(socket)})
    engine.paused()
    assert "no collector is listening" in engine.process.stderr.readline()
    collector = pping.start([pping.binary, "collect", "-o", "capture", "--socket", socket])
    assert "collecting into" in collector.stderr.readline()
    engine.resume()
    engine.finish()
    pping.complete(collector)
    assert_exact(pping.report(), {"saxpy": 3})


def test_without_its_own_table_the_library_says_that_it_cannot_connect_again(pping):
    collector = pping.collect()
    body = "saxpy(2); list(map(gpu.ctypes.CDLL(None).close, range(3, 100))); saxpy()"
    engine = pping.engine(with_one_table(pping.script(body)))
    assert "closed the profiler's file descriptors" in engine.finish()
    pping.complete(collector)
    assert_exact(pping.report(), {"saxpy": 3})


def test_an_engine_that_closes_our_descriptors_before_it_has_a_context_is_still_followed(pping):
    collector = pping.collect()
    script = f"""if True:
        import os, time, gpu
        gpu.call("cuInit", 0)
        os.closerange(3, 1000)
        files = [open(f"file{{index}}", "w") for index in range(20)]
        time.sleep(1)
        gpu.start({str(cubin())!r}).function("saxpy")(4)
        for file in files:
            file.write("mine")
            file.close()
    """
    pping.engine([sys.executable, "-c", script]).finish()
    pping.complete(collector)
    assert_exact(pping.report(), {"saxpy": 4})
    assert {path.read_text() for path in pping.folder.glob("file*")} == {"mine"}


def test_an_engine_that_closes_only_our_socket_connects_again_and_keeps_its_call_sites(pping):
    body = """
        def sockets():
            return [n for n in range(3, 100) if os.path.realpath(f"/proc/self/fd/{n}").count("socket:")]
        for _ in range(2):
            os.close(*sockets())
            while not sockets():
                saxpy()
                print(flush=True)
                time.sleep(0.01)
    """
    report = pping.run(with_one_table(pping.script(body)))
    assert_exact(report, {"saxpy": len(pping.last.stdout)})
    assert report["loss"]["unmatched_kernels"] == 0 and len(report["processes"]) == 1
