"""An MCP server that keeps its state in a plain variable, since it has only one client."""

import os

from mcp.server import MCPServer

server = MCPServer("notes")
notes: list[str] = []


@server.tool()
def remember(note: str) -> list[str]:
    """Adds a note, and returns all the notes so far."""
    notes.append(note)
    return notes


if __name__ == "__main__":
    server.run("streamable-http", port=int(os.environ["PORT"]))
