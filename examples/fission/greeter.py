"""A function that reads the headers which Fission's router adds."""

import os
from wsgiref.simple_server import make_server
from wsgiref.types import StartResponse, WSGIEnvironment


def greet(request: WSGIEnvironment, respond: StartResponse) -> list[bytes]:
    name = request.get("HTTP_X_FISSION_PARAMS_NAME", "stranger")
    function = request.get("HTTP_X_FISSION_FUNCTION_NAME")
    respond("200 OK", [("Content-Type", "text/plain; charset=utf-8")])
    text = f"Hello, {name}! You reached {function} at {request['PATH_INFO']}.\n"
    return [text.encode("latin-1")]  # WSGI's way to give the headers' bytes back unchanged.


if __name__ == "__main__":
    make_server("127.0.0.1", int(os.environ["PORT"]), greet).serve_forever()
