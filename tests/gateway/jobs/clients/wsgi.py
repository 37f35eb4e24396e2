"""For gunicorn's default worker, which takes one request at a time and closes after each."""

import itertools
import time
from collections.abc import Iterator
from wsgiref.types import StartResponse, WSGIEnvironment


def app(request: WSGIEnvironment, start_response: StartResponse) -> Iterator[bytes]:
    start_response("200 OK", [("Content-Type", "text/event-stream")])
    if request["PATH_INFO"] == "/echo":
        yield request["wsgi.input"].read()
        return
    for number in itertools.count():
        yield b"%d\n" % number
        time.sleep(0.05)
