"""Stands in for a container engine, which cannot run where the tests do: `docker.py HOME COMMAND`.

  daemon                                           runs the containers
  run --name NAME -p HOST:PORT:INNER [...] IMAGE   starts one, and waits for its end
  stop NAME                                        ends one, and waits for that

As with Docker, a container is the daemon's child and outlives its client, a name cannot be used
twice, and the published port accepts connections and drops them while the app starts.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import StreamRequestHandler, ThreadingUnixStreamServer

HOME, COMMAND, *ARGUMENTS = sys.argv[1:]
SOCKET = f"{HOME}/docker.sock"
START_SECONDS = 0.2

containers: dict[str, subprocess.Popen[bytes]] = {}


def run(arguments: list[str]) -> str:
    parser = argparse.ArgumentParser()
    parser.add_argument("--rm", action="store_true")
    for word in ("--name", "-v", "-p", "image"):
        parser.add_argument(word)
    options = parser.parse_args(arguments)
    if options.name in containers and containers[options.name].poll() is None:
        return f"the container name {options.name} is already in use"
    command = [sys.executable, "-IS", __file__, HOME, "app", options.image, options.p]
    container = containers[options.name] = subprocess.Popen(command)
    container.wait()
    return ""


def stop(name: str) -> str:
    if name not in containers or containers[name].poll() is not None:
        return f"no such container: {name}"
    containers[name].terminate()
    containers[name].wait()
    return ""


class Daemon(StreamRequestHandler):
    def handle(self) -> None:
        if line := self.rfile.readline():
            command, *arguments = json.loads(line)
            if error := run(arguments) if command == "run" else stop(*arguments):
                self.wfile.write(error.encode())


class App(BaseHTTPRequestHandler):
    up_at = time.monotonic() + START_SECONDS

    def do_GET(self) -> None:
        if time.monotonic() >= self.up_at:
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(json.dumps({"pid": os.getpid(), "image": ARGUMENTS[0]}).encode())


if COMMAND == "daemon":
    ThreadingUnixStreamServer(SOCKET, Daemon).serve_forever()
elif COMMAND == "app":
    host, port, _ = ARGUMENTS[1].split(":")
    ThreadingHTTPServer((host, int(port)), App).serve_forever()
else:
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.connect(SOCKET)
        daemon.sendall(json.dumps([COMMAND, *ARGUMENTS]).encode() + b"\n")
        sys.exit(daemon.makefile().read() or 0)
