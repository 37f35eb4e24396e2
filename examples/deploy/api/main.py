"""An ordinary FastAPI app."""

from pathlib import Path

from fastapi import FastAPI, Request
from pydantic import BaseModel

RELEASE = Path(__file__).parent.name

app = FastAPI()


class Order(BaseModel):
    item: str


@app.get("/health")
async def health() -> dict[str, str]:
    return {"release": RELEASE}


@app.post("/orders")
async def place(order: Order, request: Request) -> dict[str, str | None]:
    client = request.client.host if request.client else None
    return {"release": RELEASE, "item": order.item, "client": client}
