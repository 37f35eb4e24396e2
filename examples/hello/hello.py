"""A function is any HTTP server that listens on $PORT. It needs no library of fngate's."""

import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Hello(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # Lets the gateway reuse its connection.
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        name = unquote(urlsplit(self.path).path.rsplit("/", 1)[-1])
        body = f"Hello, {name}! This is process {os.getpid()}.\n".encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


class Server(ThreadingHTTPServer):
    request_queue_size = 1024  # Requests that waited for the start arrive all at once.


if __name__ == "__main__":
    Server(("127.0.0.1", int(os.environ["PORT"])), Hello).serve_forever()
