"""Stands in for an OpenTelemetry collector: `collector.py grpc|http [tls] [refuse-first]`.

It decodes with OpenTelemetry's own schema, and its gRPC server is the reference one. It prints its
port, then one line of JSON for each span. With `tls` it demands a client certificate, and reads
ca.crt, server.crt and server.key.
"""

import json
import sys
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service
from opentelemetry.proto.common.v1.common_pb2 import KeyValue

refusals = ["busy"] if "refuse-first" in sys.argv else []


def plain(attributes: Iterable[KeyValue]) -> dict[str, object]:
    return {it.key: it.value.ListFields()[0][1] for it in attributes}


def take(message: bytes, headers: dict[str, str]) -> bool:
    if refusals:
        refusals.pop()
        return False
    (batch,) = service.ExportTraceServiceRequest.FromString(message).resource_spans
    (scope,) = batch.scope_spans
    for span in scope.spans:
        account = {
            "name": span.name,
            "trace": span.trace_id.hex(),
            "id": span.span_id.hex(),
            "parent": span.parent_span_id.hex(),
            "kind": span.SpanKind.Name(span.kind),
            "status": span.status.StatusCode.Name(span.status.code),
            "start": span.start_time_unix_nano,
            "end": span.end_time_unix_nano,
            "batch": len(scope.spans),
            "headers": headers,
            **plain(batch.resource.attributes),
            **plain(span.attributes),
        }
        print(json.dumps(account), flush=True)
    return True


def export(message: bytes, context: grpc.ServicerContext) -> bytes:
    if not take(message, {key: str(value) for key, value in context.invocation_metadata()}):
        context.abort(grpc.StatusCode.UNAVAILABLE, "busy")
    return b""


def serve_grpc() -> None:
    server = grpc.server(ThreadPoolExecutor(1))
    name = service.DESCRIPTOR.services_by_name["TraceService"].full_name
    methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]]
    methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, methods)])
    if "tls" in sys.argv:
        key, chain, roots = (Path(it).read_bytes() for it in ["server.key", "server.crt", "ca.crt"])
        credentials = grpc.ssl_server_credentials([(key, chain)], roots, require_client_auth=True)
        port = server.add_secure_port("127.0.0.1:0", credentials)
    else:
        port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    threading.Event().wait()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        assert (self.path, headers["content-type"]) == ("/v1/traces", "application/x-protobuf")
        is_taken = take(self.rfile.read(int(headers["content-length"])), headers)
        self.send_response_only(200 if is_taken else 503)
        self.send_header("Content-Length", "0")
        self.end_headers()


def serve_http() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    {"grpc": serve_grpc, "http": serve_http}[sys.argv[1]]()
