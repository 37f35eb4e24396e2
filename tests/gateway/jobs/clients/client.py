"""`client.py URL [socket]`"""

import sys
from urllib.request import urlopen

from websockets.sync.client import connect

URL, *SOCKET = sys.argv[1:]
TEXT = "\n".join(map(str, range(400_000)))
PATIENCE = 20

with urlopen(f"{URL}/stream", timeout=PATIENCE) as stream:
    seen = [stream.readline().decode().strip() for _ in range(3)]

with urlopen(f"{URL}/echo", TEXT.encode(), timeout=PATIENCE) as echo:
    if echo.read().decode() == TEXT:
        seen.append("uploaded")

if SOCKET:
    with connect(f"{URL.replace('http', 'ws', 1)}/socket", max_size=None) as socket:
        socket.send(TEXT)
        if socket.recv(PATIENCE) == TEXT:
            seen.append("echoed")

print(*seen)
