"""Who the server answers, and that neither a client nor a port in use can stop it or the collector."""

import contextlib
import signal
import socket
import sys

import pytest
from harness import ROOT, assert_exact
from serving import install_command, wait_for_capture
from web import Client, serve

CAPTURE = ROOT / "tests/captures/v1"
TOKEN = "s3cr3t+/=;token"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def test_loopback_answers_only_to_its_own_names(pping):
    api = serve(pping, CAPTURE)
    for host in "localhost", "LOCALHOST:9000", "127.0.0.1:1", "[::1]:8766", "[::1]":
        assert api.request("/api/v1/inputs", {"Host": host}).status == 200
    for host in "example.com", "localhost.example.com", "127.0.0.1.example.com:8766", "localhost:1@example.com", "":
        assert [api.request(path, {"Host": host}).status for path in ("/", "/api/v1/report", "/metrics")] == [403] * 3
    assert api.request("/healthz", {"Host": "example.com"}).body == b"ok\n"
    headers = api.request("/api/v1/inputs", {"Origin": "http://example.com"}).headers
    assert "Access-Control-Allow-Origin" not in headers and headers["X-Content-Type-Options"] == "nosniff"
    assert (
        "default-src 'self'" in headers["Content-Security-Policy"]
        and "unsafe" not in headers["Content-Security-Policy"]
    )
    api.process.send_signal(signal.SIGINT)
    assert api.process.wait(30) == 0 and api.process.stdout.read() == ""


@pytest.mark.parametrize("listen", ["0.0.0.0:0", "127.0.0.1:0"])
def test_a_token_is_needed_everywhere_but_for_the_health_check(pping, listen):
    (pping.folder / "token").write_text(f"\ufeff{TOKEN}\r\n")
    api = serve(pping, CAPTURE, "--token-file", "token", listen=listen, env={"PPING_TOKEN": "other"})
    assert api.request("/healthz").status == 200
    assert [api.request(path).status for path in ("/", "/metrics", "/api/v1/report", "/?token=", "/x")] == [401] * 5
    for wrong in "other", TOKEN[:-1], TOKEN + "x", TOKEN * 2, "":
        assert api.request("/api/v1/inputs", {"Authorization": f"Bearer {wrong}"}).status == 401
    assert api.request("/api/v1/inputs", BEARER).status == api.request(f"/api/v1/inputs?token={TOKEN}").status == 200
    proxied = {"Host": "pping.example.com"}
    assert [api.request("/metrics", proxied | more).status for more in (BEARER, {})] == [200, 401]

    opened = api.request(f"/?view=1&token={TOKEN}")
    assert (opened.status, opened.headers["Location"]) == (303, "./?view=1")
    cookie, *attributes = opened.headers["Set-Cookie"].split("; ")
    assert {"HttpOnly", "SameSite=Lax"} <= set(attributes)
    assert api.request("/api/v1/inputs", {"Cookie": f"a=b; {cookie}"}).status == 200
    assert api.request("/api/v1/inputs", {"Cookie": cookie[:-1]}).status == 401
    api.process.terminate()
    assert TOKEN not in "".join(api.process.communicate())


def test_serve_refuses_to_start_unsafely_or_on_a_port_in_use(pping):
    (pping.folder / "empty").write_text("\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, env, words in [
            (["--listen", "0.0.0.0:0"], {}, "PPING_TOKEN"),
            ([], {"PPING_LISTEN": "0.0.0.0:0", "PPING_TOKEN": ""}, "PPING_TOKEN"),
            (["--listen", "0"], {"PPING_TOKEN_FILE": "empty"}, "empty: a token is one word"),
            (["--listen", "0", "--token-file", "absent"], {}, "absent: No such file"),
            (["--listen", "0"], {"PPING_TOKEN": "two words"}, "PPING_TOKEN: a token is one word"),
            (["--listen", taken.getsockname()[1]], {}, "in use"),
            (["--listen", "70000"], {}, "such as 127.0.0.1:8766"),
            (["--listen", "0", "--last", "5s"], {}, "no selectors"),
        ]:
            refusal = pping("serve", CAPTURE, *flags, env=env, status=2).stderr
            assert words in refusal and "two words" not in refusal


def test_bad_requests_get_a_4xx_and_silent_clients_keep_nobody_out(pping):
    api = serve(pping, CAPTURE)
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(api.connect()) for _ in range(200)]
        silent[-1].sendall(b"GET /healthz HT")
        for path, status in [
            ("/../capture.json", 404),
            ("/%2e%2e/%2e%2e/etc/passwd", 404),
            ("//etc/passwd", 404),
            ("/api/v1/../../etc/passwd", 404),
            ("/api/v1/%ff", 400),
            ("/api/v1/report?top=%ff%00", 400),
            ("/api/v1/report?" + "rank=1&" * 500, 400),
            ("/api/v1/report?kernel=" + "k" * 20_000, 414),
        ]:
            assert api.request(path).status == status, path[:50]
        assert api.request("/api/v1/report", method="POST").status == 405
        assert api.request("/api/v1/report", {"Content-Length": str(10**12)}).status == 413
        for request, status in (b"\x16\x03\x01 hello\r\n\r\n", 400), (b"GET / HTTP/1.1\r\nX: " + b"x" * 70_000, 431):
            with api.connect() as connection:
                connection.sendall(request)
                assert connection.recv(12) == b"HTTP/1.1 %d" % status
        assert api("report")["kernels"]
        assert silent[0].recv(1) == silent[-1].recv(1) == b""


ASKS_ITSELF = """
import urllib.request
saxpy(2)
request = urllib.request.Request(f"http://127.0.0.1:{input()}/metrics", headers={"Authorization": "Bearer %s"})
print(urllib.request.urlopen(request).status)
"""


def test_run_moves_on_from_a_port_in_use_and_keeps_its_token_out_of_the_capture(pping):
    command = pping.script(ASKS_ITSELF % TOKEN)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        env = {"PPING_LISTEN": str(port), "PPING_TOKEN": TOKEN, "PPING_NVDISASM": "/no/nvdisasm"}
        run = pping.start([pping.binary, "run", "-o", "capture", "--simulate", pping.profile(), "--", *command], env)
        api = Client(run.stderr.readline())
        assert port < api.port <= port + 9
        stdout, stderr = run.communicate(f"{api.port}\n", timeout=60)
    assert (run.returncode, stdout) == (0, "200\n"), stderr
    assert_exact(pping.report(), {"saxpy": 2})
    assert TOKEN not in stderr + (pping.folder / "capture/report.json").read_text()


def test_a_dashboard_that_cannot_start_costs_one_line(pping):
    assert_exact(pping.run("saxpy(2)", "--listen", "0.0.0.0:0"), {"saxpy": 2})
    (line,) = [line for line in pping.last.stderr.splitlines() if "the dashboard" in line]
    assert "the dashboard is off" in line and "--token-file" in line


@pytest.mark.parametrize("listen", ["", "off"])
def test_vllm_has_a_dashboard_unless_it_is_off(pping, listen):
    install_command(pping, f"#!{sys.executable} -S\nimport sys\nsys.stdin.read()\n")
    vllm = pping.start([pping.binary, "vllm", "serve"], {"PPING_OUTPUT": "capture", "PPING_LISTEN": listen})
    line = vllm.stderr.readline()
    if listen == "off":
        assert "profiling vLLM" in line and "the dashboard" not in line
    else:
        api = Client(line)
        assert 8766 <= api.port <= 8775 and api("inputs")["inputs"][0]["name"] == str(pping.folder / "capture")
    vllm.communicate("", timeout=60)
    wait_for_capture(pping)


def test_a_browser_gets_a_form_and_each_token_a_cookie_of_its_own(pping):
    names = set()
    for token in "one", "two":
        api = serve(pping, CAPTURE, env={"PPING_TOKEN": token})
        form = api.request("/", {"Accept": "text/html"})
        assert (form.status, b"<form" in form.body, int(form.headers["Content-Length"])) == (401, True, len(form.body))
        assert b'"error"' in api.request("/").body and "Set-Cookie" not in api.request("/sign-in").headers
        cookie = api.request("/sign-in", {"Authorization": f"Bearer {token}"}).headers["Set-Cookie"].split(";")[0]
        assert api.request("/api/v1/inputs", {"Cookie": cookie}).status == 200
        names.add(cookie.split("=")[0])
    assert len(names) == 2
