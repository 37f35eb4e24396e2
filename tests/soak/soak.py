#!/usr/bin/env -S python3 -B
"""Runs mixed load and sabotage against a gateway, and checks that nothing fails or leaks.

A fifth of the time warms the gateway up, half is one stretch in a single process, and the rest
has upgrades, which would hide a leak of memory. The gateway comes to rest after each part.
FNGATE_IO chooses the I/O driver.
"""

import argparse
import contextlib
import re
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from pathlib import Path

from clients import MIX, Action, Client, reload, upgrade
from gateway import NARROW_CONCURRENCY, NARROW_INSTANCES, Fault, Gateway, expect, wait_for

# What the allocator and the stores' caches may keep. It does not grow with the soak's length.
MEMORY_SLACK_KIB = 8 * 1024
GAUGES = ["requests_in_flight", "requests_queued", "connections", "leases", "lease_cleanups"]


class Soak:
    def __init__(self, gateway: Gateway, seconds: float) -> None:
        self.gateway = gateway
        # Freed memory takes seconds to be returned. A short soak does not wait for that.
        self.pause = min(seconds / 20, 15)
        # Set at the first rest.
        self.memory_ceiling = 0
        self.seeds = iter(range(sys.maxsize))
        self.descriptors = gateway.descriptors()
        self.instances = self.take_every_permit()
        self.files = gateway.files()

    def load(self, name: str, seconds: float, *extra: tuple[Action, float]) -> None:
        is_over, faults = threading.Event(), list[str]()
        jobs = [(Client(self.gateway, next(self.seeds)), *job) for job in (*MIX, *extra)]
        done: list[str] = []

        def repeat(client: Client, action: Action, pause: float) -> None:
            with contextlib.closing(client):
                try:
                    while True:
                        action(client)
                        done.append(action.__name__)
                        if is_over.wait(pause * client.random.uniform(0.5, 1.5)):
                            break
                except Exception:
                    faults.append(f"{action.__name__}: {traceback.format_exc()}")
                    is_over.set()

        threads = [threading.Thread(target=repeat, args=job, daemon=True) for job in jobs]
        for thread in threads:
            thread.start()
        is_over.wait(seconds)
        is_over.set()
        for thread in threads:
            thread.join()
        if faults:
            raise Fault("\n".join(faults))
        counts = ", ".join(f"{count} {action}" for action, count in sorted(Counter(done).items()))
        print(f"{name}: {sum(job[0].requests for job in jobs)} requests; {counts}", flush=True)

    def take_every_permit(self) -> set[int]:
        """Fills every slot of `narrow` at once, and returns its instances."""
        client = Client(self.gateway, 0)
        streams = [
            client.open_stream("narrow") for _ in range(NARROW_INSTANCES * NARROW_CONCURRENCY)
        ]
        for wire, _ in streams:
            wire.close()
        return {int(head.fields["pid"]) for _, head in streams}

    def rest(self) -> None:
        """Waits until all is as it began."""
        gateway = self.gateway
        expect("the instances of `narrow`", self.take_every_permit(), self.instances)
        wait_for("the gauges", lambda: gateway.metrics(*GAUGES), dict.fromkeys(GAUGES, 0))
        wait_for("the processes", gateway.processes, {gateway.pid, *self.instances})
        wait_for("the zombies", gateway.zombies, [])
        wait_for("the state folder", gateway.files, self.files)
        wait_for("new descriptors", lambda: gateway.descriptors() - self.descriptors, Counter())
        time.sleep(self.pause)
        ceiling = self.memory_ceiling or gateway.memory_kib() + MEMORY_SLACK_KIB
        wait_for("KiB of memory too much", lambda: max(gateway.memory_kib() - ceiling, 0), 0)
        memory, self.memory_ceiling = gateway.memory_kib(), ceiling
        print(f"  at rest: {memory} KiB, {gateway.descriptors().total()} descriptors", flush=True)


def run(gateway: Gateway, seconds: float) -> None:
    gateway.wait_until_listening()
    # Until then, descriptors come and go. Nothing has connected yet.
    wait_for("the ready instances", lambda: gateway.log().count("instance ready"), NARROW_INSTANCES)
    print(f"io: {gateway.listening['io']}", flush=True)
    soak = Soak(gateway, seconds)
    soak.load("warm-up", seconds * 0.2, (reload, 1.5))
    soak.rest()
    soak.load("one process", seconds * 0.5, (reload, 1.5))
    soak.rest()
    soak.load("upgrades", seconds * 0.3, (reload, 1.5), (upgrade, 2))
    # An adopted instance is watched through a second descriptor.
    soak.descriptors["anon_inode:[pidfd]"] += NARROW_INSTANCES
    soak.rest()
    gateway.stop()
    expect("whether a thread panicked", "panicked" in gateway.log(), False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float)
    parser.add_argument("binary", type=Path, nargs="?", default="target/release/fngate")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="fngate-soak-") as folder:
        gateway = Gateway(arguments.binary.resolve(strict=True), Path(folder).resolve())
        try:
            run(gateway, arguments.seconds)
        except (Fault, OSError) as fault:
            routine = re.compile("client_disconnect|instance (ready|draining|stopped)|reloaded")
            lines = [line for line in gateway.log().splitlines() if not routine.search(line)]
            log = "\n".join(lines[-60:])
            sys.exit(f"--- the end of the gateway's log\n{log}\n--- the soak failed\n{fault}")
        finally:
            gateway.kill_everything()
    print("the soak passed")


if __name__ == "__main__":
    main()
