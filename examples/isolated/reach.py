"""Tells where it listens and, given `?to=PORT` or `?to=/SOCKET`, whether it can connect there."""

import json
import os
import socket
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer, ThreadingUnixStreamServer
from urllib.parse import parse_qs, urlsplit

HERE = os.environ.get("FNGATE_SOCKET") or os.environ["PORT"]


def reaches(place: str) -> bool:
    is_port = place.isdecimal()
    with socket.socket(socket.AF_INET if is_port else socket.AF_UNIX) as attempt:
        return attempt.connect_ex(("127.0.0.1", int(place)) if is_port else place) == 0


class Reach(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        place = parse_qs(urlsplit(self.path).query).get("to", [HERE])[0]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"at": HERE, "reaches": reaches(place)}).encode())

    def address_string(self) -> str:
        return "fngate"  # The peer of a Unix socket has no address to log.


if __name__ == "__main__":
    if HERE.isdecimal():
        ThreadingTCPServer(("127.0.0.1", int(HERE)), Reach).serve_forever()
    else:
        ThreadingUnixStreamServer(HERE, Reach).serve_forever()
