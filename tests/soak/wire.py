"""Just enough HTTP/1.1 for both ends of the soak. `http.client` costs too much CPU."""

import random
import socket
import struct
from collections.abc import Iterator

# The longest wait for anything, in seconds. Only a failing soak spends it.
PATIENCE = 30
# Every body is a prefix of this, so a lost, repeated or moved byte shows.
PAYLOAD = random.Random(1).randbytes(1_000_003)


class Cut(ConnectionError):
    """The connection ended inside a message."""


class Head:
    def __init__(self, line: str) -> None:
        self.words = line.split(" ")
        self.fields: dict[str, str] = {}


class Wire:
    def __init__(self, connection: socket.socket) -> None:
        if connection.family != socket.AF_UNIX:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection = connection
        self.reader = connection.makefile("rb")

    def __enter__(self) -> "Wire":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.reader.close()
        self.connection.close()

    def reset(self) -> None:
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    def send(self, data: bytes) -> None:
        self.connection.sendall(data)

    def send_head(self, *lines: str, then: bytes = b"") -> None:
        self.send("".join(f"{line}\r\n" for line in (*lines, "")).encode() + then)

    def send_chunk(self, data: bytes) -> None:
        self.send(b"%x\r\n%s\r\n" % (len(data), data))

    def take(self, length: int) -> bytes:
        data = self.reader.read(length)
        if len(data) < length:
            raise Cut(f"{len(data)} of {length} bytes came")
        return data

    def line(self) -> str:
        line = self.reader.readline()
        if not line.endswith(b"\r\n"):
            raise Cut(f"a line ended after {line[:80]!r}")
        return line[:-2].decode()

    def head(self) -> Head:
        head = Head(self.line())
        while line := self.line():
            name, _, value = line.partition(":")
            head.fields[name.lower()] = value.strip()
        return head

    def pieces(self, head: Head) -> Iterator[bytes]:
        if head.fields.get("transfer-encoding") != "chunked":
            yield self.take(int(head.fields.get("content-length", 0)))
            return
        while length := int(self.line(), 16):
            yield self.take(length + 2)[:-2]
        self.line()

    def body(self, head: Head) -> bytes:
        return b"".join(self.pieces(head))
