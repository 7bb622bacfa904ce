"""Metrics pushed over OTLP to a receiver on loopback, and decoded with OpenTelemetry's published messages."""

import contextlib
import gzip
import http.server
import re
import shutil
import socket
import ssl
import subprocess
import threading
import time

import pytest
from harness import ROOT, assert_exact, missing, wait_until
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as service
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_CUMULATIVE
from scraping import Scrape, address_of, isolate

SECRET = "s3cr3t-value"
STEPS = """
from marks import step
for _ in range(3):
    with step(decode=2):
        saxpy(4); reduce()
"""


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        self.server.pushes.append((self.path, self.headers, service.ExportMetricsServiceRequest.FromString(body)))
        self.send_response(self.server.status)
        if self.server.retry_after:
            self.send_header("Retry-After", self.date_time_string(time.time() + self.server.retry_after))
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", str(len(self.server.answer)))
        self.end_headers()
        self.wfile.write(self.server.answer)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def receiving(tls=None):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        server.pushes, server.status, server.answer, server.retry_after = [], 200, b"", None
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def receiver(pping):
    isolate(pping)
    with receiving() as server:
        yield server


def attributes(holder):
    return {pair.key: pair.value.string_value for pair in holder.attributes}


def metrics(push):
    [resource] = push[2].resource_metrics
    return {metric.name: metric for metric in resource.scope_metrics[0].metrics}


def series(push):
    """As a backend names them for Prometheus."""
    found = {}
    for name, metric in metrics(push).items():
        kind = metric.WhichOneof("data")
        for point in getattr(metric, kind).data_points:
            labels = frozenset(attributes(point).items())
            if kind == "histogram":
                found |= {(f"{name}_count", labels): point.count, (f"{name}_sum", labels): point.sum}
                for index, bound in enumerate([*point.explicit_bounds, "+Inf"]):
                    found[f"{name}_bucket", labels | {("le", str(bound))}] = sum(point.bucket_counts[: index + 1])
            else:
                found[f"{name}_total" if kind == "sum" else name, labels] = getattr(point, point.WhichOneof("value"))
    return found


def complaints(pping):
    return [line for line in pping.last.stderr.splitlines() if "OTLP" in line or "OTEL" in line]


def test_a_receiver_on_loopback_is_not_reached_through_a_proxy(pping, receiver):
    with receiving() as proxy:
        proxies = dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"], proxy.url)
        pping.run("saxpy()", env={"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url, **proxies})
    assert (len(receiver.pushes), complaints(pping)) == (1, [])


def test_a_short_run_pushes_its_totals_as_it_ends(pping, receiver):
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"{receiver.url}/base/",
        "OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Bearer%20{SECRET}, x-team = a=b",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "GZIP",
        "OTEL_RESOURCE_ATTRIBUTES": "service.name=beaten,zone=eu%2Cwest",
        "OTEL_SERVICE_NAME": "qwen",
    }
    pping.run(STEPS, env=variables)
    [push] = receiver.pushes
    path, headers, request = push
    assert (path, headers["Content-Type"]) == ("/base/v1/metrics", "application/x-protobuf")
    assert (headers["Authorization"], headers["X-Team"]) == (f"Bearer {SECRET}", "a=b")
    assert headers["Content-Encoding"] == "gzip"
    resource = attributes(request.resource_metrics[0].resource)
    assert resource.items() >= {"service.name": "qwen", "zone": "eu,west", "host.name": socket.gethostname()}.items()

    time = metrics(push)["pping_kernel_time_seconds"]
    assert (time.unit, time.sum.is_monotonic) == ("s", True)
    assert time.sum.aggregation_temporality == AGGREGATION_TEMPORALITY_CUMULATIVE
    by_kernel = {attributes(point)["kernel"]: point.as_double for point in time.sum.data_points}
    assert by_kernel == pytest.approx({"saxpy": 12 * 12e-6, "reduce": 3 * 3e-6})
    assert all(0 < point.start_time_unix_nano < point.time_unix_nano for point in time.sum.data_points)
    [steps] = metrics(push)["pping_step_wall_seconds"].histogram.data_points
    assert steps.count == sum(steps.bucket_counts) == 3 and len(steps.bucket_counts) == len(steps.explicit_bounds) + 1

    size = request.ByteSize()
    request.DiscardUnknownFields()
    assert request.ByteSize() == size
    assert not complaints(pping) and SECRET not in pping.last.stderr + str(pping.report())


def test_pushes_and_scrapes_hold_the_same_series_and_a_receiver_that_recovers_gets_everything(pping, receiver):
    pping.run(STEPS)
    receiver.status = 503
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"{receiver.url}/beaten",
        "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": f"{receiver.url}/as/is",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        "OTEL_EXPORTER_OTLP_METRICS_PROTOCOL": "http/protobuf",
        "OTEL_METRIC_EXPORT_INTERVAL": "100",
    }
    server = pping.start([pping.binary, "serve", "capture", "--listen", "127.0.0.1:0"], variables)
    address = address_of(server)
    wait_until(lambda: len(receiver.pushes) >= 3)
    receiver.status, refused = 200, len(receiver.pushes)
    wait_until(lambda: len(receiver.pushes) > refused)

    def of_capture(series):
        return {key: value for key, value in series.items() if key[0].split("_")[1] not in own}

    own = {"process", "updated", "otlp"}
    assert of_capture(series(receiver.pushes[-1])) == of_capture(Scrape(address).series) != {}
    assert {path for path, *_ in receiver.pushes} == {"/as/is"}
    wait_until(lambda: Scrape(address).total("otlp_failures_total") >= 2)
    server.kill()
    assert server.stderr.read().count("OTLP") <= 1


@pytest.mark.parametrize(
    "variables",
    [
        {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "{url}", "OTEL_SERVICE_NAME": "vllm"},
        {"OTEL_EXPORTER_OTLP_ENDPOINT": "{url}", "OTEL_METRICS_EXPORTER": "none"},
        {"OTEL_EXPORTER_OTLP_ENDPOINT": "{url}", "OTEL_SDK_DISABLED": "True"},
    ],
    ids=["traces", "none", "disabled"],
)
def test_nothing_is_sent_unless_metrics_are_asked_for(pping, receiver, variables):
    pping.run("saxpy()", env={name: value.format(url=receiver.url) for name, value in variables.items()})
    assert not receiver.pushes and not complaints(pping)


@pytest.mark.parametrize(
    ("option", "value", "words"),
    [
        ("PROTOCOL", "grpc", "only http/protobuf"),
        ("HEADERS", f"a=b,{SECRET}", "entry 2 of OTEL_EXPORTER_OTLP_HEADERS"),
        ("METRICS_ENDPOINT", f"{SECRET}@127.0.0.1", "must be a URL"),
        ("CERTIFICATE", "profile.json", "contains no PEM certificate"),
    ],
    ids=lambda value: value if value.isupper() else "",
)
def test_a_bad_variable_costs_one_line(pping, receiver, option, value, words):
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url, f"OTEL_EXPORTER_OTLP_{option}": value}
    assert_exact(pping.run("saxpy(2)", env=variables), {"saxpy": 2})
    [line] = complaints(pping)
    assert words in line and SECRET not in line and not receiver.pushes


@pytest.mark.parametrize(("status", "words"), [(401, "401"), (307, "307"), (200, "rejected 5 data points")])
def test_a_refusal_costs_one_line_without_the_receivers_words(pping, receiver, status, words):
    partly = service.ExportMetricsPartialSuccess(rejected_data_points=5, error_message=SECRET)
    receiver.status = status
    receiver.answer = service.ExportMetricsServiceResponse(partial_success=partly).SerializeToString()
    variables = {"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": f"{receiver.url}/?key={SECRET}"}
    pping.run("time.sleep(0.4)", env=variables | {"OTEL_METRIC_EXPORT_INTERVAL": "100"})
    [line] = complaints(pping)
    assert words in line and SECRET not in line
    assert len(receiver.pushes) > 1 and not any("elsewhere" in path for path, *_ in receiver.pushes)


def pushing_often(pping, receiver):
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url, "OTEL_METRIC_EXPORT_INTERVAL": "100"}
    return pping.start([pping.binary, "serve", ROOT / "tests/captures/v1", "--listen", "127.0.0.1:0"], variables)


def test_a_lasting_refusal_is_told_after_a_passing_failure(pping, receiver):
    receiver.status = 503
    server = pushing_often(pping, receiver)
    wait_until(lambda: len(receiver.pushes) >= 2)
    receiver.status, busy = 401, len(receiver.pushes)
    wait_until(lambda: len(receiver.pushes) >= busy + 3)
    server.kill()
    assert re.findall(r"it answered (\d+)", server.stderr.read()) == ["503", "401"]


def test_nothing_is_pushed_before_the_date_in_retry_after(pping, receiver):
    receiver.status, receiver.retry_after = 429, 300
    assert any("429" in line for line in pushing_often(pping, receiver).stderr)
    time.sleep(2.5)
    assert len(receiver.pushes) == 1


def test_a_password_that_reads_as_a_port_is_not_printed(pping, receiver):
    receiver.status = 401
    pping.run("saxpy()", env={"OTEL_EXPORTER_OTLP_ENDPOINT": f"{receiver.url}/{SECRET}@127.0.0.1"})
    [line] = complaints(pping)
    assert str(receiver.server_port) not in line and SECRET not in line


def test_a_receiver_that_never_answers_holds_up_nothing(pping):
    isolate(pping)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "0",
            "OTEL_METRIC_EXPORT_INTERVAL": "100",
        }
        assert_exact(pping.run("time.sleep(0.3); saxpy(5000)", env=variables), {"saxpy": 5000})
    [line] = complaints(pping)
    assert "did not answer in time" in line


def test_tls_with_a_certificate_on_either_side(pping):
    isolate(pping)
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key.pem"]
    openssl = shutil.which("openssl") or missing("openssl")
    subprocess.run([openssl, "req", "-x509", *key, *subject, "-out", "cert.pem"], cwd=pping.folder, check=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pping.folder / "cert.pem")
    context.load_cert_chain(pping.folder / "cert.pem", pping.folder / "key.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    with receiving(context) as server:
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": server.url}
        pping.run("saxpy()", env=variables)
        assert "certificate" in complaints(pping)[0] and not server.pushes
        shutil.rmtree(pping.folder / "capture")
        files = {"CERTIFICATE": "cert.pem", "CLIENT_CERTIFICATE": "cert.pem", "CLIENT_KEY": "key.pem"}
        pping.run("saxpy()", env=variables | {f"OTEL_EXPORTER_OTLP_{name}": file for name, file in files.items()})
        assert not complaints(pping) and "pping_class_launches" in metrics(server.pushes[0])
