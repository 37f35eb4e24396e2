"""Runs each request's body as Python and answers with what it printed. Variables are kept."""

import ast
import io
import os
import traceback
from contextlib import redirect_stderr, redirect_stdout
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingUnixStreamServer

variables: dict[str, object] = {}


def evaluate(source: bytes) -> str:
    output = io.StringIO()
    with redirect_stdout(output), redirect_stderr(output):
        try:
            # As at the prompt, an expression prints its value.
            statements = ast.Interactive(ast.parse(source).body)
            exec(compile(statements, "<input>", "single"), variables)
        except (Exception, SystemExit) as error:
            output.writelines(traceback.format_exception_only(error))
    return output.getvalue()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        source = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = evaluate(source).encode(errors="replace")
        self.send_response_only(200)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def address_string(self) -> str:
        return "gateway"


if __name__ == "__main__":
    os.chdir(os.environ["FNGATE_SCRATCH"])
    ThreadingUnixStreamServer(os.environ["FNGATE_SOCKET"], Handler).serve_forever()
