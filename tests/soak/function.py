"""The server behind every function of the soak. A path is `/FUNCTION/ACTION/NUMBER`."""

import contextlib
import os
import socket
import threading
import time

from wire import PAYLOAD, Head, Wire

OK = "HTTP/1.1 200 OK"
# Every reply says who gave it.
IDENTITY = (f"Pid: {os.getpid()}", f"Lease: {os.environ.get('FNGATE_LEASE_ID', '')}")
working: set[Wire] = set()


def reply(wire: Wire, body: bytes) -> None:
    wire.send_head(OK, *IDENTITY, f"Content-Length: {len(body)}", then=body)


def answer(wire: Wire, head: Head) -> None:
    action, text = head.words[1].split("/")[2:]
    number, body = int(text), wire.body(head)
    match action:
        case "number":
            reply(wire, text.encode())
        case "upload":
            reply(wire, b"whole" if body == PAYLOAD[:number] else b"damaged")
        case "download":
            reply(wire, PAYLOAD[:number])
        case "work":
            working.add(wire)
            at_once = len(working)
            time.sleep(number / 1000)
            working.remove(wire)
            reply(wire, b"%d" % at_once)
        case "chunks":
            wire.send_head(OK, *IDENTITY, "Transfer-Encoding: chunked")
            for start in range(0, number, 9000):
                wire.send_chunk(PAYLOAD[start : min(start + 9000, number)])
            wire.send_chunk(b"")
        case "events":
            stream = "Content-Type: text/event-stream"
            wire.send_head(OK, *IDENTITY, stream, "Transfer-Encoding: chunked")
            for event in range(number):
                wire.send_chunk(b"data: %d\n\n" % event)
                time.sleep(0.05)
            wire.send_chunk(b"")
        case "socket":
            wire.send_head("HTTP/1.1 101 Switching", "Connection: upgrade", "Upgrade: websocket")
            while data := wire.reader.read1():
                wire.send(data)


def serve(connection: socket.socket) -> None:
    with Wire(connection) as wire, contextlib.suppress(ConnectionError):
        while True:
            answer(wire, wire.head())


def main() -> None:
    if path := os.environ.get("FNGATE_SOCKET"):
        listener = socket.create_server(path, family=socket.AF_UNIX)
    else:
        listener = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
    while True:
        threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()


if __name__ == "__main__":
    main()
