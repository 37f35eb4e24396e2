"""The process that tests run as a function: `function.py SANDBOX [OPTION]...`.

It notes what happens to it in SANDBOX/journal, one `PID EVENT` a line, and answers every request
with a JSON account of itself and of the request. The last body is saved as SANDBOX/body.
A gate is a file in SANDBOX that a test creates.

Options:
  listen-after=GATE  bind only once the gate is open
  ready-after=GATE   answer /ready with 503 until the gate is open
  fail-until=GATE    exit with status 3 at once unless the gate is open
  ignore-term        note SIGTERM and carry on

Query parameters:
  until=GATE  answer once the gate is open
  sleep=MS    answer after this long
  print=N     first write N bytes to standard output, and a line to standard error
  exit=N      exit with this status instead of answering

A request with `Upgrade` gets 101, and then its own bytes back.
"""

import json
import os
import signal
import socket
import sys
import threading
import time
from io import BufferedReader

SANDBOX = sys.argv[1]
OPTIONS = dict(option.partition("=")[::2] for option in sys.argv[2:])
answering: set[int] = set()


def note(event: str) -> None:
    with open(f"{SANDBOX}/journal", "a") as journal:
        journal.write(f"{os.getpid()} {event}\n")


def is_open(gate: str | None) -> bool:
    return gate is None or os.path.exists(f"{SANDBOX}/{gate}.gate")


def wait_for(gate: str | None) -> None:
    while not is_open(gate):
        time.sleep(0.02)


def on_term(*_: object) -> None:
    note("term")
    if "ignore-term" not in OPTIONS:
        os._exit(0)


def answer(target: str, body: bytes) -> bytes:
    query = dict(pair.partition("=")[::2] for pair in target.partition("?")[2].split("&"))
    answering.add(threading.get_ident())
    at_once = len(answering)
    if body:
        with open(f"{SANDBOX}/body", "wb") as file:
            file.write(body)
    note(f"request {target}")
    wait_for(query.get("until"))
    time.sleep(int(query.get("sleep", 0)) / 1000)
    if "exit" in query:
        os._exit(int(query["exit"]))
    if "print" in query:
        print(("o" * 99 + "\n") * (int(query["print"]) // 100), end="", flush=True)
        print("a line on standard error", file=sys.stderr, flush=True)
    answering.remove(threading.get_ident())
    account = {
        "pid": os.getpid(),
        "target": target,
        "atOnce": at_once,
        "dir": os.getcwd(),
        "env": dict(os.environ),
    }
    reply = json.dumps(account).encode()
    return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(reply), reply)


def converse(connection: socket.socket, reader: BufferedReader) -> None:
    while request_line := reader.readline():
        target = request_line.split()[1].decode()
        headers = {}
        while line := reader.readline().strip():
            name, _, value = line.partition(b":")
            headers[name.lower()] = value.strip()
        body = reader.read(int(headers.get(b"content-length", 0)))
        if b"upgrade" in headers:
            switch = b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: %s\r\n\r\n"
            connection.sendall(switch % headers[b"upgrade"])
            while piece := reader.read1():
                connection.sendall(piece)
        elif target == "/ready":
            status = 404 if is_open(OPTIONS.get("ready-after")) else 503
            note(f"asked {status}")
            connection.sendall(b"HTTP/1.1 %d Status\r\nContent-Length: 0\r\n\r\n" % status)
        else:
            connection.sendall(answer(target, body))


def serve(connection: socket.socket) -> None:
    try:
        with connection, connection.makefile("rb") as reader:
            converse(connection, reader)
    except ConnectionError:
        pass  # The gateway cancelled the call.


def main() -> None:
    signal.signal(signal.SIGTERM, on_term)
    note("start")
    if not is_open(OPTIONS.get("fail-until")):
        print("the database is on fire", file=sys.stderr)
        sys.exit(3)
    wait_for(OPTIONS.get("listen-after"))
    if path := os.environ.get("FNGATE_SOCKET"):
        listener = socket.create_server(path, family=socket.AF_UNIX, backlog=1024)
    else:
        listener = socket.create_server(("127.0.0.1", int(os.environ["PORT"])), backlog=1024)
    # Python runs a signal's handler only once the main thread wakes.
    listener.settimeout(0.2)
    while True:
        try:
            connection, _ = listener.accept()
        except TimeoutError:
            continue
        threading.Thread(target=serve, args=(connection,), daemon=True).start()


if __name__ == "__main__":
    main()
