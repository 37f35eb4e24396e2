"""The gateway under soak: its config, its process through every upgrade, and what it holds."""

import contextlib
import ctypes
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from wire import PATIENCE, Wire

PR_SET_CHILD_SUBREAPER = 36
NARROW_INSTANCES = 2
NARROW_CONCURRENCY = 2


class Fault(Exception):
    """The gateway broke a promise."""


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Fault(f"{what}: {found!r:.400}, and not {wanted!r:.400}")


def wait_for(what: str, read: Callable[[], object], wanted: object) -> None:
    deadline = time.monotonic() + PATIENCE
    while (found := read()) != wanted and time.monotonic() < deadline:
        time.sleep(0.03)
    expect(what, found, wanted)


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except OSError:
        return False


def config(edition: int) -> str:
    """Each edition has a function of a new name, and every fourth replaces two functions."""
    run = [sys.executable, "-BES", str(Path(__file__).resolve().with_name("function.py"))]
    release = {"env": {"RELEASE": str(edition // 4)}}
    count = {"min": NARROW_INSTANCES, "max": NARROW_INSTANCES}
    keys: dict[str, dict[str, object]] = {
        "plain": {**release},
        "elastic": {**release, "concurrency": 1, "max": 3},
        # Its instances last for the whole soak, and so would a permit that leaked.
        "narrow": {**count, "concurrency": NARROW_CONCURRENCY, "socket": "unix"},
        "sleepy": {"idle": "100ms", "record": True},
        "victim": {"concurrency": 4},
        f"edition{edition}": {},
    }
    common = {"run": run, "idle": "1s", "upstreamIdle": "1s"}
    functions = {name: common | own for name, own in keys.items()}
    functions["private"] = {"run": run, "scope": "lease"}
    routes = {f"/{name}/*": name for name in functions}
    return json.dumps({"functions": functions, "routes": routes})


class Gateway:
    def __init__(self, binary: Path, folder: Path) -> None:
        # A successor outlives its parent, and its exit status is to come here.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self.folder, self.edition = folder, 0
        # A successor would refuse a broken config.
        self.config_is_sound = threading.Lock()
        self.save(config(self.edition))
        flags = "--listen 0 --admin 0 --workers 2 --log-format json --record-space 1MiB"
        command = [str(binary), "serve", *flags.split(), "--access-log", os.devnull]
        with (folder / "log").open("w") as log:
            self.first = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stderr=log)
        self.pid = self.first.pid
        self.listening: dict[str, str] = {}

    def wait_until_listening(self) -> None:
        def lines() -> list[str]:
            return re.findall(r'.*"message":"listening".*\n', self.log())

        wait_for("the `listening` lines", lambda: len(lines()), 1)
        self.listening = json.loads(lines()[0])

    def log(self) -> str:
        return (self.folder / "log").read_text()

    def save(self, text: str) -> None:
        (self.folder / "draft").write_text(text)
        (self.folder / "draft").rename(self.folder / "fngate.yaml")

    def connect(self, listener: str = "listen") -> Wire:
        host, port = self.listening[listener].split(":")
        return Wire(socket.create_connection((host, int(port)), PATIENCE))

    def admin(self, target: str) -> str:
        with self.connect("admin") as wire:
            wire.send_head(f"GET {target} HTTP/1.1", "Host: localhost", "Connection: close")
            head = wire.head()
            expect(f"the status of {target}", head.words[1], "200")
            return wire.body(head).decode()

    def metrics(self, *names: str) -> dict[str, float]:
        """The sum of each one's series. A name that is not served is left out."""
        sums: dict[str, float] = {}
        for name, value in re.findall(r"^fngate_(\w+).* (\S+)$", self.admin("/metrics"), re.M):
            if name in names:
                sums[name] = sums.get(name, 0) + float(value)
        return sums

    def instances(self) -> set[int]:
        functions = json.loads(self.admin("/api/functions"))
        return {it["pid"] for function in functions for it in function["instances"]}

    def upgrade(self) -> None:
        old = self.pid
        os.kill(old, signal.SIGUSR2)
        self.expect_clean_exit(old)
        self.pid = int((self.folder / ".fngate/lock").read_text())
        # The successor refuses the next signal until it has seen the last of its predecessor.
        wait_for("threads that hand over", lambda: self.threads().count("handover"), 0)

    def stop(self) -> None:
        os.kill(self.pid, signal.SIGTERM)
        self.expect_clean_exit(self.pid)
        expect("the processes left behind", self.processes(), set())

    def expect_clean_exit(self, pid: int) -> None:
        wait_for(f"whether the gateway {pid} runs", lambda: is_running(pid), False)
        expect("its exit status", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), 0)

    def kill_everything(self) -> None:
        while pids := self.processes():
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def processes(self) -> set[int]:
        """All that work in the soak's folder."""
        links = Path("/proc").glob("[0-9]*")
        return {int(link.name) for link in links if target(link / "cwd") == str(self.folder)}

    def zombies(self) -> list[int]:
        children = " ".join(self.read_threads("children")).split()
        return [pid for pid in map(int, children) if not is_running(pid)]

    def threads(self) -> list[str]:
        return self.read_threads("comm")

    def read_threads(self, name: str) -> list[str]:
        texts = []
        for thread in Path(f"/proc/{self.pid}/task").iterdir():
            # It may have ended.
            with contextlib.suppress(OSError):
                texts.append((thread / name).read_text().strip())
        return texts

    def descriptors(self) -> Counter[str]:
        """How many of each kind are open. The stores open when first needed, and are left out."""
        targets = map(target, Path(f"/proc/{self.pid}/fd").iterdir())
        return Counter(re.sub(r":\[\d+\]", "", it) for it in targets if not it.endswith(".redb"))

    def files(self) -> dict[str, int]:
        """How many entries each folder has that holds something for a live instance or lease."""
        names = ["instances", "sockets", "scratch"]
        return {name: len(os.listdir(self.folder / ".fngate" / name)) for name in names}

    def memory_kib(self) -> int:
        """Resident memory that no file backs."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("RssAnon:")[2].split()[0])


def target(link: Path) -> str:
    try:
        return os.readlink(link)
    except OSError:
        return ""
