"""Checks exchanges against an OpenAPI file: `check_openapi.py DOCUMENT EXCHANGES`.

Each reply must be one that the file describes, with no field that it does not name, and each of
the file's operations must have succeeded once.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import openapi_spec_validator
from jsonschema import Draft202012Validator

DOCUMENT = json.loads(Path(sys.argv[1]).read_text())


def resolved(node: dict[str, Any]) -> dict[str, Any]:
    """For `json.loads`: fills in a reference, and closes an object to further fields."""
    if "$ref" in node:
        _, _, kind, name = node["$ref"].split("/")
        return dict(
            json.loads(json.dumps(DOCUMENT["components"][kind][name]), object_hook=resolved)
        )
    return {"additionalProperties": False} | node if node.get("type") == "object" else node


def check_body(described: dict[str, Any], media_type: str, body: str) -> None:
    value = json.loads(body) if media_type == "application/json" else body
    Draft202012Validator(described["content"][media_type]["schema"]).validate(value)


def check(exchange: dict[str, Any], paths: dict[str, Any]) -> str:
    url = urlsplit(exchange["target"])
    (path,) = (it for it in paths if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", it), url.path))
    operation = paths[path][exchange["method"].lower()]
    named = {it["name"] for it in operation.get("parameters", [])}
    assert named >= parse_qs(url.query).keys(), "a parameter is not described"
    if exchange["sent"] and exchange["status"] < 300:
        check_body(operation["requestBody"], "application/json", exchange["sent"])
    reply = operation["responses"][str(exchange["status"])]
    headers = {name.lower(): value for name, value in exchange["headers"]}
    assert all(name.lower() in headers for name in reply.get("headers", {}))
    if "content" in reply or exchange["body"]:
        check_body(reply, headers["content-type"].split(";")[0], exchange["body"])
    return str(operation["operationId"])


def main() -> None:
    openapi_spec_validator.validate(DOCUMENT)
    paths = json.loads(json.dumps(DOCUMENT["paths"]), object_hook=resolved)
    untried = set(re.findall(r'"operationId": "(\w+)"', json.dumps(paths)))
    for exchange in json.loads(Path(sys.argv[2]).read_text()):
        print(exchange["method"], exchange["target"], exchange["status"], flush=True)
        operation = check(exchange, paths)
        if exchange["status"] < 300:
            untried.discard(operation)
    assert not untried, f"these never succeeded: {untried}"


if __name__ == "__main__":
    main()
