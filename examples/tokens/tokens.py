"""Stands in for a model server: streams a story word by word, as server-sent events."""

import json
import os
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

STORY = "a request arrived, a process woke to answer it, and each word left as soon as it was made."
SECONDS_PER_TOKEN = 0.1


def generate(prompt: str) -> Iterator[str]:
    for word in f"{prompt} {STORY}".split():
        time.sleep(SECONDS_PER_TOKEN)
        yield word


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        if url.path == "/health":
            self.do_HEAD()
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        try:
            for token in generate(parse_qs(url.query).get("prompt", ["Today"])[0]):
                self.send_chunk(f"data: {json.dumps({'token': token})}\n\n")
            self.send_chunk("data: [DONE]\n\n")
            self.send_chunk("")
        except ConnectionError:
            # The gateway closes this connection when the caller leaves, so no work is wasted.
            self.log_message("the caller left")
            self.close_connection = True

    def do_HEAD(self) -> None:
        self.send_response(204)
        self.end_headers()

    def send_chunk(self, text: str) -> None:
        data = text.encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Model).serve_forever()
