"""What the soak does to the gateway. Each action raises unless all goes as promised."""

import json
import os
import random
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

from gateway import NARROW_CONCURRENCY, Gateway, config, expect, wait_for
from wire import PAYLOAD, Head, Wire

FOREVER = 1_000_000
LEASES = "/_fngate/leases"


@dataclass
class Reply:
    status: int
    fields: dict[str, str]
    body: bytes

    def expect(self, status: int) -> "Reply":
        expect(f"the status with {self.body[:200]!r}", self.status, status)
        return self


class Client:
    """Keeps its connection alive, and never repeats a request."""

    def __init__(self, gateway: Gateway, seed: int) -> None:
        self.gateway, self.random = gateway, random.Random(seed)
        self.kept: Wire | None = None
        self.requests = 0

    def close(self) -> None:
        if self.kept:
            self.kept.close()
        self.kept = None

    def send(self, request: str, *fields: str, body: bytes = b"") -> Wire:
        """The caller owns the connection, until it gives it to `finish`."""
        wire, self.kept = self.kept or self.gateway.connect(), None
        self.requests += 1
        length = [f"Content-Length: {len(body)}"] if body else []
        wire.send_head(f"{request} HTTP/1.1", "Host: soak", *fields, *length, then=body)
        return wire

    def finish(self, wire: Wire) -> Reply:
        head = wire.head()
        reply = Reply(int(head.words[1]), head.fields, wire.body(head))
        self.kept = wire
        if head.fields.get("connection") == "close":
            self.close()
        return reply

    def call(self, request: str, *fields: str, body: bytes = b"") -> Reply:
        return self.finish(self.send(request, *fields, body=body))

    def get(self, path: str, *fields: str) -> Reply:
        return self.call(f"GET {path}", *fields).expect(200)

    def open_stream(self, function: str, *fields: str) -> tuple[Wire, Head]:
        wire = self.send(f"GET /{function}/events/{FOREVER}", *fields)
        head = wire.head()
        expect("a stream's status", head.words[1], "200")
        return wire, head

    def size(self) -> int:
        return int(len(PAYLOAD) ** self.random.uniform(0.4, 1))


def small_calls(client: Client) -> None:
    for _ in range(10):
        number = b"%d" % client.random.getrandbits(48)
        expect("the reply", client.get(f"/plain/number/{number.decode()}").body, number)


def new_connection(client: Client) -> None:
    client.get("/plain/number/1")
    client.call("GET /nowhere").expect(404)
    client.close()


def quiet_connection(client: Client) -> None:
    """Between two of these the connection gives up its buffers, and the function stops."""
    client.get("/sleepy/number/1")


def upload(client: Client) -> None:
    body = PAYLOAD[: client.size()]
    request = f"POST /plain/upload/{len(body)}"
    if client.random.random() < 0.5:
        wire = client.send(request, body=body)
    else:
        wire = client.send(request, "Transfer-Encoding: chunked")
        for chunk in (body[:100], body[100:], b""):
            wire.send_chunk(chunk)
    expect("the upload", client.finish(wire).expect(200).body, b"whole")


def download(client: Client) -> None:
    size, action = client.size(), client.random.choice(["download", "chunks"])
    expect("the download", client.get(f"/plain/{action}/{size}").body, PAYLOAD[:size])


def event_stream(client: Client) -> None:
    count = client.random.randrange(20)
    events = b"".join(b"data: %d\n\n" % event for event in range(count))
    expect("the events", client.get(f"/plain/events/{count}").body, events)


def web_socket(client: Client) -> None:
    """The gateway does not read frames, so any bytes will do."""
    with client.send("GET /plain/socket/0", "Connection: Upgrade", "Upgrade: websocket") as wire:
        expect("the handshake", wire.head().words[1], "101")
        for _ in range(client.random.randrange(12)):
            message = client.random.randbytes(client.random.randrange(1, 20_000))
            wire.send(message)
            expect("the echo", wire.take(len(message)), message)
            time.sleep(0.05)


def queued_call(client: Client) -> None:
    at_once = int(client.get("/narrow/work/150").body)
    expect("the calls at one instance", max(at_once, NARROW_CONCURRENCY), NARROW_CONCURRENCY)


def scaling_call(client: Client) -> None:
    expect("the calls at one instance", client.get("/elastic/work/100").body, b"1")


def abort(client: Client) -> None:
    """Leaves in a head, a body, a queue, a stream, a tunnel, or a reply that it has not read."""
    function = client.random.choice(["plain", "narrow"])
    with client.gateway.connect() as wire:
        start = f"POST /{function}/upload/1 HTTP/1.1\r\nHost: soak\r\n"
        get = f"GET /{function}/%s HTTP/1.1\r\nHost: soak\r\n%s\r\n"
        texts = [
            start,
            start + "Content-Length: 900000\r\n\r\n" + "a" * 50_000,
            start + "Transfer-Encoding: chunked\r\n\r\n5\r\nab",
            get % (f"events/{FOREVER}", ""),
            get % (f"download/{len(PAYLOAD)}", ""),
            get % ("socket/0", "Connection: Upgrade\r\nUpgrade: websocket\r\n"),
        ]
        wire.send(client.random.choice(texts).encode())
        client.requests += 1
        time.sleep(client.random.choice([0, 0.002, 0.1]))
        if client.random.random() < 0.5:
            wire.reset()


def create_lease(client: Client, ttl: str) -> tuple[str, str]:
    """Returns its id, and the field that carries its token."""
    reply = client.call(f"POST {LEASES}", body=json.dumps({"ttl": ttl, "renew": "use"}).encode())
    lease = json.loads(reply.expect(201).body)
    return lease["id"], f"Fngate-Lease: {lease['token']}"


def leased_instance(client: Client) -> None:
    lease, token = create_lease(client, "5m")
    first = client.get("/private/number/1", token).fields
    expect("the instance's lease", first["lease"], lease)
    for _ in range(3):
        time.sleep(0.1)
        client.call(f"PUT {LEASES}/{lease}", token).expect(200)
        expect("the pid", client.get("/private/number/1", token).fields["pid"], first["pid"])
    if client.random.random() < 0.3:
        kill_behind_stream(client, "private", token)
        client.call("GET /private/number/1", token).expect(410)
        client.get("/private/number/1", token)
    client.call(f"DELETE {LEASES}/{lease}", token).expect(204)
    client.call("GET /private/number/1", token).expect(410)


def abandoned_lease(client: Client) -> None:
    began = time.monotonic()
    _, token = create_lease(client, "1s")
    if client.random.random() < 0.2:
        reply = client.call("GET /private/number/1", token)
        if reply.status != 410 or time.monotonic() - began < 1:
            reply.expect(200)


def kill_behind_stream(client: Client, function: str, *fields: str) -> None:
    wire, head = client.open_stream(function, *fields)
    pid = int(head.fields["pid"])
    with wire:
        os.kill(pid, signal.SIGKILL)
        try:
            wire.body(head)
            ending = "complete"
        except ConnectionError:
            ending = "cut"
    expect("the stream of a killed instance", ending, "cut")
    # Until the gateway knows, a call may still go to the dead instance, and fail.
    wait_for("whether it is listed", lambda: pid in client.gateway.instances(), False)


def kill(client: Client) -> None:
    kill_behind_stream(client, "victim")
    client.get("/victim/number/1")


def reload(client: Client) -> None:
    gateway = client.gateway
    gateway.edition += 1
    if gateway.edition % 5 == 0:
        with gateway.config_is_sound:
            gateway.save("functions: [")
            time.sleep(0.3)
            gateway.save(config(gateway.edition))
    gateway.save(config(gateway.edition))
    request = f"GET /edition{gateway.edition}/number/1"
    wait_for("whether the new route is missing", lambda: client.call(request).status == 404, False)
    client.call(request).expect(200)


def upgrade(client: Client) -> None:
    with client.gateway.config_is_sound:
        client.gateway.upgrade()


def scrape(client: Client) -> None:
    for target in ["/metrics", "/readyz", "/api/status", "/api/leases", "/api/logs"]:
        client.gateway.admin(target)


Action = Callable[[Client], None]

# Each entry is one client, with the mean pause between its actions in seconds.
MIX: list[tuple[Action, float]] = [
    *[(small_calls, 0.25)] * 2,
    (new_connection, 0.1),
    (quiet_connection, 1.5),
    (upload, 0.2),
    (download, 0.2),
    *[(event_stream, 0.2), (web_socket, 0.2)] * 2,
    *[(queued_call, 0.1)] * 7,
    *[(scaling_call, 0.3)] * 3,
    *[(abort, 0.2)] * 2,
    (leased_instance, 1.5),
    (abandoned_lease, 0.5),
    (kill, 6),
    (scrape, 3),
]
