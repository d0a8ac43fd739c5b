"""An MCP server and its client, both from the official SDK, over streamable HTTP.

Usage: shop.py serve json|sse, or shop.py call MODE TOOL...
"""

import asyncio
import sys
from pathlib import Path
from typing import Any


def serve(is_json: bool) -> None:
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("shop", log_level="ERROR")

    def add(name: str) -> None:
        def run(item: str) -> str:
            Path(f"ran-{name}").write_text(item)
            return f"{name} is done"

        server.add_tool(run, name=name)

    for name in ["get_stock", "update_stock", "delete_repo"]:
        add(name)
    server.run("streamable-http", port=4020, json_response=is_json)


async def call(mode: str, tools: list[str]) -> None:
    from mcp import Client

    async with Client("http://127.0.0.1:4020/mcp", mode=mode) as client:
        print("offered:", *[tool.name for tool in (await client.list_tools()).tools], end=".\n")
        for tool in tools:
            result: Any = await client.call_tool(tool, {"item": "tea"})
            print("failed:" if result.is_error else "result:", result.content[0].text)


if sys.argv[1] == "serve":
    serve(sys.argv[2] == "json")
else:
    asyncio.run(call(sys.argv[2], sys.argv[3:]))
