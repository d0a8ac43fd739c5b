"""Runs a function only if VaultSudo allows the call. docs/mcp.md is the manual."""

from ._client import Client, guard
from ._stream import RefusedError

__all__ = ["Client", "RefusedError", "guard"]
