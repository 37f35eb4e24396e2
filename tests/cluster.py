#!/usr/bin/env python3
"""Runs a real etcd and kube-apiserver on loopback, until standard input closes.

There is no kubelet. Once the API server serves Fission's kinds, this prints one line of JSON:
`server`, `ca` (a file), `token` (an administrator's) and `kubeconfig` (a file, with that token).
The definitions of the kinds check nothing, so that tests can store broken objects.
"""

import json
import secrets
import socket
import ssl
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

START_SECONDS = 120

KINDS = [
    ("fission.io", "HTTPTrigger", "httptriggers", "Namespaced"),
    ("fission.io", "Function", "functions", "Namespaced"),
    ("fission.io", "FunctionAlias", "functionaliases", "Namespaced"),
    ("fission.io", "FunctionVersion", "functionversions", "Namespaced"),
    ("fission.io", "Recorder", "recorders", "Namespaced"),
    ("fission.io", "FissionTenant", "fissiontenants", "Cluster"),
    ("gateway.networking.k8s.io", "HTTPRoute", "httproutes", "Namespaced"),
]


def definition(group: str, kind: str, plural: str, scope: str) -> object:
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": anything},
        "subresources": {"status": {}},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{plural}.{group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"},
        },
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [version],
        },
    }


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def commands(port: int) -> list[str]:
    # etcd takes `name:port` as the name of a socket file.
    return [
        "etcd --data-dir etcd --unsafe-no-fsync --logger zap --log-level error"
        " --listen-client-urls unix://etcd:0 --advertise-client-urls unix://etcd:0"
        " --listen-peer-urls unix://peer:0",
        f"kube-apiserver --etcd-servers unix://etcd:0 --secure-port {port} --cert-dir ."
        " --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none"
        " --token-auth-file tokens --authorization-mode RBAC"
        " --service-account-issuer https://kubernetes.default.svc"
        " --service-account-key-file key --service-account-signing-key-file key"
        " --service-cluster-ip-range 10.96.0.0/16 --disable-admission-plugins ServiceAccount",
    ]


def run(folder: Path, cleanup: ExitStack) -> None:
    port, token = free_port(), secrets.token_hex(16)
    server, ca = f"https://127.0.0.1:{port}", str(folder / "apiserver.crt")
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", "key", "2048"], cwd=folder, check=True)
    log = cleanup.enter_context((folder / "log").open("w"))
    servers = []
    for command in commands(port):
        process = subprocess.Popen(command.split(), cwd=folder, stdout=log, stderr=log)
        cleanup.callback(process.wait)
        cleanup.callback(process.kill)
        servers.append(process)

    def call(path: str, body: object = None) -> None:
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ca))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        data = json.dumps(body).encode() if body else None
        opener.open(urllib.request.Request(server + path, data, headers), timeout=30).close()

    deadline = time.monotonic() + START_SECONDS

    def wait_for(path: str) -> None:
        while not succeeds(lambda: call(path)):
            if time.monotonic() > deadline or any(s.poll() is not None for s in servers):
                sys.exit(f"{path} never answered:\n{(folder / 'log').read_text()[-4000:]}")
            time.sleep(0.1)

    wait_for("/readyz")
    for kind in KINDS:
        call("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition(*kind))
    for group, _, plural, _ in KINDS:
        wait_for(f"/apis/{group}/v1/{plural}?resourceVersion=0")

    kubeconfig = {
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": ca}}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    found = {"server": server, "ca": ca, "token": token, "kubeconfig": str(folder / "kubeconfig")}
    print(json.dumps(found), flush=True)
    sys.stdin.read()


def succeeds(attempt: Callable[[], None]) -> bool:
    try:
        attempt()
    except OSError:
        return False
    return True


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="fngate-cluster-") as folder, ExitStack() as cleanup:
        run(Path(folder), cleanup)


if __name__ == "__main__":
    main()
