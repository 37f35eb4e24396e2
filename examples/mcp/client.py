"""A stock MCP client: `client.py URL` has the server remember each line of its input."""

import asyncio
import sys

from mcp import Client


async def main(url: str) -> None:
    async with Client(url) as client:
        while line := await asyncio.to_thread(sys.stdin.readline):
            result = await client.call_tool("remember", {"note": line.strip()})
            print(*result.structured_content["result"], sep=", ", flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
