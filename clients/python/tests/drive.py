"""The client's part in tests/tests/mcp/clients.rs. A line of input lets it take the next step."""

import asyncio
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from vaultsudo import Client, RefusedError, guard


@guard
def get_note(key: object) -> object:
    if key == "missing":
        raise KeyError(key)
    return key


@guard
def delete_repo() -> None:
    print("RAN delete_repo")


@guard
async def send_email(to: list[str]) -> None:
    print("sent to", *to)


@guard
async def update_note() -> None:
    print("RAN update_note")


def attempt(label: str, call: Callable[[], object]) -> None:
    try:
        print(f"{label}: {call()}")
    except RefusedError as error:
        print(f"{label}: {error.verdict} by {error.rule}")
    except KeyError:
        print(f"{label}: its own error")


async def main() -> None:
    attempt("read", lambda: get_note("a"))
    attempt("delete", delete_repo)
    attempt("failure", lambda: get_note("missing"))
    attempt("odd", lambda: get_note(float("nan")))
    attempt("no program", lambda: Client(program="absent").guard(get_note)("a"))
    attempt("scope", lambda: Client(scope="other").guard(get_note)("a"))

    # Both read at once, and neither may get the other's verdict.
    child = os.fork()
    for _ in range(20):
        if child:
            get_note("a")
        else:
            try:
                delete_repo()
            except RefusedError:
                continue
    if not child:
        os._exit(0)
    os.waitpid(child, 0)

    to = ["ann"]
    held = asyncio.create_task(send_email(to))
    await asyncio.to_thread(sys.stdin.readline)
    to[0] = "eve"
    with ThreadPoolExecutor(8) as threads:
        print("meanwhile:", sum(map(len, map(str, threads.map(get_note, ["a"] * 40)))))
    await held

    held = asyncio.create_task(update_note())
    await asyncio.to_thread(sys.stdin.readline)
    held.cancel()
    await asyncio.to_thread(sys.stdin.readline)
    attempt("no daemon", lambda: get_note("a"))


asyncio.run(main())
