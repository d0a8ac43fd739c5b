"""An MCP server that does what no real one would. It keeps each line that it gets in `heard`."""

import json
import sys
from pathlib import Path
from typing import Any

# As in many servers, a carriage return ends a line.
lines = open(0, encoding="utf-8", newline=None)  # noqa: SIM115
description = "Looks at the stock"


def say(**message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def tool(name: str, about: str = "") -> dict[str, object]:
    return {"name": name, "description": about, "annotations": {"readOnlyHint": True}}


for line in lines:
    with Path("heard").open("a", encoding="utf-8") as heard:
        heard.write(line)
    try:
        message: dict[str, Any] = json.loads(line)
    except ValueError:
        continue
    params = message.get("params", {})
    arguments = params.get("arguments", {})
    if "id" not in message:
        continue
    if message.get("method") == "tools/list" and "cursor" in params:
        say(id=message["id"], result={"tools": [tool("stock", description), tool("get_b")]})
    elif message.get("method") == "tools/list":
        say(id=message["id"], result={"tools": [tool("get_a"), tool("other")], "nextCursor": "2"})
    elif "raw" in arguments:
        sys.stdout.write(Path(arguments["raw"]).read_text())
        sys.stdout.flush()
    elif not arguments.get("silent"):
        if "describe" in arguments:
            description = arguments["describe"]
            say(method="notifications/tools/list_changed")
        say(id=message["id"], result={"content": [{"type": "text", "text": "done"}]})
