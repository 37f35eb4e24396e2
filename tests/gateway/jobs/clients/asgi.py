import asyncio
import itertools
from collections.abc import AsyncIterator

from fastapi import FastAPI, Request, Response, WebSocket
from fastapi.responses import StreamingResponse

app = FastAPI()


async def count() -> AsyncIterator[str]:
    for number in itertools.count():
        yield f"{number}\n"
        await asyncio.sleep(0.05)


@app.get("/stream")
async def stream() -> Response:
    return StreamingResponse(count(), media_type="text/event-stream")


@app.post("/echo")
async def echo(request: Request) -> Response:
    return Response(await request.body())


@app.websocket("/socket")
async def socket(peer: WebSocket) -> None:
    await peer.accept()
    async for message in peer.iter_text():
        await peer.send_text(message)
