"""Evaluates each argument, or each line of input. Run it under `fngate with-lease`."""

import os
import sys
from urllib.request import Request, urlopen

url = os.environ["FNGATE_URL"] + "/eval"
headers = {"Fngate-Lease": os.environ["FNGATE_LEASE"]}

for line in sys.argv[1:] or sys.stdin:
    with urlopen(Request(url, line.encode(), headers)) as reply:
        print(reply.read().decode(), end="", flush=True)
