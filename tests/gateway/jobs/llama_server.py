"""Stands in for `llama-server --model FILE --port PORT` where that is not installed."""

import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

OPTIONS = dict(zip(sys.argv[1::2], sys.argv[2::2], strict=True))
LOADED_AT = time.monotonic() + 0.2
SECONDS_PER_TOKEN = 0.001


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        self.send_response(200 if time.monotonic() >= LOADED_AT else 503)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def do_POST(self) -> None:
        tokens = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["max_tokens"]
        if time.monotonic() < LOADED_AT:
            self.send_error(503, "Loading model")
            return
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for _ in range(tokens):
            time.sleep(SECONDS_PER_TOKEN)
            self.send_event(json.dumps({"choices": [{"text": "a"}]}))
        usage = {"completion_tokens": tokens}
        self.send_event(json.dumps({"model": OPTIONS["--model"], "usage": usage}))
        self.send_event("[DONE]")
        self.wfile.write(b"0\r\n\r\n")

    def send_event(self, data: str) -> None:
        event = f"data: {data}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))


ThreadingHTTPServer(("127.0.0.1", int(OPTIONS["--port"])), Model).serve_forever()
