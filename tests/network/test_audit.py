"""The audit log, and the same events as spans."""

import json
import os
import subprocess

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from pen import SANDPEN
from servers import ADDRESS, allow, free_port

TRACE, PARENT = "0123456789abcdef" * 2, "fedcba9876543210"


def lines(log):
    return [json.loads(line) for line in log.read_text().splitlines()]


def one_allowed_one_denied(server):
    return f"curl -s {server.url}; curl -s http://b.test:{server.port}/"


def test_a_run_its_connections_and_its_denials_get_a_line_each(pen, web):
    server, log = web(), pen.ws / "audit.jsonl"
    pen.ok(one_allowed_one_denied(server), *allow(server), "--audit", log, "--label", 'job\n"1"')
    run, connection, denial, end = lines(log)
    assert [line["event"] for line in lines(log)] == ["run", "connection", "denial", "exit"]
    assert (connection["target"], connection["address"]) == (f"a.test:{server.port}", f"{ADDRESS}:{server.port}")
    assert denial["fix"] == ["--allow-host", f"b.test:{server.port}"] and end["exit_code"] == 0
    assert {(line["run"], line["label"], line["policy"]) for line in lines(log)} == {
        (run["run"], 'job\n"1"', run["policy"])
    }


def test_the_command_cannot_change_the_log_and_its_attempt_is_in_it(pen):
    log = pen.ws / "audit.jsonl"
    pen.ok("true >audit.jsonl; rm -f audit.jsonl; echo free >other", "--audit", log)
    assert lines(log)[0]["event"] == "run" and (pen.ws / "other").exists()
    assert any(line.get("target") == str(log) for line in lines(log))


def test_many_runs_append_at_once_and_the_hash_follows_the_policy(pen):
    log = pen.home / "audit.jsonl"
    flags = [("--audit", log, "--label", "x" * 9000, f"--allow-host={'ab'[index % 2]}.test") for index in range(8)]
    runs = [subprocess.Popen(pen.argv("true", *own), cwd=pen.ws, env=pen.env) for own in flags]
    assert [run.wait() for run in runs] == [0] * 8
    assert [len({line[key] for line in lines(log)}) for key in ["run", "policy"]] == [8, 2]


@pytest.mark.parametrize("log", ["/dev/full", "missing/audit.jsonl"])
def test_a_log_that_cannot_be_written_keeps_the_command_from_starting(pen, log):
    done = pen.run("echo started", "--audit", log)
    assert (done.returncode, done.stdout) == (125, "") and log in done.stderr


def test_a_log_that_fails_midway_stops_the_command(pen, web):
    server, log = web(), pen.home / "pipe"
    os.mkfifo(log)
    reader = os.open(log, os.O_RDONLY | os.O_NONBLOCK)
    running = pen.start(f"echo up; read go; curl -s {server.url}; sleep 600", *allow(server), "--audit", log)
    os.close(reader)
    running.communicate("go\n", timeout=30)
    assert running.returncode == 125 and not server.requests


def test_spans_lie_under_the_callers_trace(pen, web):
    server, collector = web(), web(address="127.0.0.1")
    pen.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{collector.port}"
    pen.env["OTEL_EXPORTER_OTLP_HEADERS"] = "x-team=made%20up"
    pen.env["TRACEPARENT"] = f"00-{TRACE}-{PARENT}-01"
    assert "x-team" not in pen.ok(f"env; {one_allowed_one_denied(server)}", *allow(server), "--label=job")
    assert {(request.path, request.headers["x-team"]) for request in collector.requests} == {("/v1/traces", "made up")}
    batches = [ExportTraceServiceRequest.FromString(request.body) for request in collector.requests]
    spans = {span.name: span for batch in batches for span in batch.resource_spans[0].scope_spans[0].spans}
    run = spans.pop("sandpen.run")
    assert (run.trace_id.hex(), run.parent_span_id.hex()) == (TRACE, PARENT)
    assert run.start_time_unix_nano < run.end_time_unix_nano
    assert {name: span.parent_span_id for name, span in spans.items()} == dict.fromkeys(
        ["sandpen.connection", "sandpen.denial"], run.span_id
    )
    denial = {pair.key: pair.value.string_value for pair in spans["sandpen.denial"].attributes}
    assert (denial["sandpen.target"], denial["sandpen.label"]) == (f"b.test:{server.port}", "job")


def test_each_command_of_a_long_lived_sandbox_has_its_own_lines_and_spans(pen, web):
    collector, log = web(address="127.0.0.1"), pen.home / "audit.jsonl"
    pen.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{collector.port}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([SANDPEN, "serve", "--audit", log], cwd=pen.ws, env=pen.env, **pipes) as server:
        for code in [3, 4]:
            print(json.dumps({"id": code, "type": "spawn", "command": f"exit {code}"}), file=server.stdin, flush=True)
            next(event for event in map(json.loads, server.stdout) if event["type"] == "exit")
    assert [(line["process"], line.get("exit_code")) for line in lines(log)] == [(1, None), (1, 3), (2, None), (2, 4)]
    batches = [ExportTraceServiceRequest.FromString(request.body) for request in collector.requests]
    names = [span.name for batch in batches for span in batch.resource_spans[0].scope_spans[0].spans]
    assert sorted(names) == ["sandpen.command"] * 2 + ["sandpen.exit"] * 2 + ["sandpen.run"]


def test_spans_go_out_as_json_too(pen, web):
    collector = web(address="127.0.0.1")
    pen.env["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = f"http://127.0.0.1:{collector.port}/own"
    pen.env["OTEL_EXPORTER_OTLP_PROTOCOL"] = "http/json"
    pen.run("exit 3")
    [span] = json.loads(collector.requests[0].body)["resourceSpans"][0]["scopeSpans"][0]["spans"]
    assert collector.requests[0].path == "/own" and len(span["traceId"]) == 32
    assert {"key": "sandpen.exit_code", "value": {"intValue": "3"}} in span["attributes"]


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_spans_go_out_over_grpc_too(pen, scheme):
    serve = """require('http2').createServer((request, reply) => {
            console.log(request.url);
            request.on('data', body => console.log(body.toString('hex'))).on('end', () => reply.end());
        }).listen(0, '127.0.0.1', function () { console.log(this.address().port) });
        setTimeout(process.exit, 60000)"""
    with subprocess.Popen(["node", "-e", serve], stdout=subprocess.PIPE, env=pen.env, text=True) as collector:
        try:
            pen.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"{scheme}127.0.0.1:{int(collector.stdout.readline())}"
            pen.env["OTEL_EXPORTER_OTLP_INSECURE"] = str(not scheme)
            pen.env["OTEL_EXPORTER_OTLP_PROTOCOL"] = "grpc"
            pen.ok("true")
            path, body = (collector.stdout.readline().strip() for _ in range(2))
        finally:
            collector.terminate()
    assert path == "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
    [span] = ExportTraceServiceRequest.FromString(bytes.fromhex(body)[5:]).resource_spans[0].scope_spans[0].spans
    assert span.name == "sandpen.run"


def test_a_dead_or_silent_collector_does_not_fail_a_run(pen, tcp):
    silent = tcp(lambda stream: stream.makefile("rb").read(), "127.0.0.1")
    for port in [free_port(), silent.port]:
        pen.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{port}"
        done = pen.run("echo ran")
        assert (done.returncode, done.stdout, done.stderr) == (0, "ran\n", "")
