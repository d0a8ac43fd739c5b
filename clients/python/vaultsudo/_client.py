"""Wraps a function, so that it gets the very arguments that were judged."""

import asyncio
import contextlib
import functools
import inspect
import json
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import Any, TypeVar, cast

from ._stream import Pool, RefusedError

F = TypeVar("F", bound=Callable[..., Any])


class Client:
    """Safe to share between threads, event loops and forked processes."""

    def __init__(
        self, *, scope: str | None = None, timeout: float | None = None, program: str = "vaultsudo"
    ) -> None:
        """`timeout` is how many seconds a call waits for a person."""
        command = [program, "check", "--stream"]
        if scope is not None:
            command.append(f"--scope={scope}")
        if timeout is not None:
            command.append(f"--timeout={round(timeout * 1000)}ms")
        self._pool = Pool(command)

    def guard(self, function: F, *, name: str | None = None, skip: Collection[str] = ()) -> F:
        """The same function, which raises `RefusedError` unless the call is allowed.

        The parameters in `skip`, such as `self` or a connection, are passed on unjudged.
        """
        tool, signature = name or function.__name__, inspect.signature(function)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a generator would run long after its verdict; return a list")
        skipped = {skip} if isinstance(skip, str) else set(skip)
        if unknown := skipped - signature.parameters.keys():
            raise TypeError(f"{tool} has no parameter {min(unknown)}")
        failure = _line({"tool": tool, "failed": True})

        @functools.wraps(function)
        def guarded(*args: object, **kwargs: object) -> object:
            call = signature.bind(*args, **kwargs)
            _heed(self._exchange(_freeze(tool, call, skipped)))
            try:
                return function(*call.args, **call.kwargs)
            except Exception:
                with contextlib.suppress(RefusedError):
                    self._exchange(failure)
                raise

        @functools.wraps(function)
        async def awaited(*args: object, **kwargs: object) -> object:
            call = signature.bind(*args, **kwargs)
            _heed(await self._exchange_aside(_freeze(tool, call, skipped)))
            try:
                return await function(*call.args, **call.kwargs)
            except Exception:
                with contextlib.suppress(RefusedError):
                    await self._exchange_aside(failure)
                raise

        return cast(F, awaited if inspect.iscoroutinefunction(function) else guarded)

    def _exchange(self, line: bytes) -> dict[str, Any]:
        stream = self._pool.take()
        try:
            answer = stream.exchange(line)
        except BaseException:
            # That cancels the request, whose late answer must not be taken for the next call's.
            stream.close()
            raise
        self._pool.put_back(stream)
        return answer

    async def _exchange_aside(self, line: bytes) -> dict[str, Any]:
        stream = self._pool.take()
        answer: Future[dict[str, Any]] = Future()
        answer.set_running_or_notify_cancel()

        def wait() -> None:
            try:
                answer.set_result(stream.exchange(line))
            except RefusedError as error:
                answer.set_exception(error)

        # Not the loop's executor, which a few held calls would fill.
        threading.Thread(target=wait, daemon=True).start()
        try:
            result = await asyncio.wrap_future(answer)
        except BaseException:
            # That cancels the request, and ends the thread.
            stream.process.kill()
            raise
        self._pool.put_back(stream)
        return result


def _heed(answer: dict[str, Any]) -> None:
    if answer.get("verdict") != "allow":
        message = answer.get("message", "`vaultsudo check` gave no verdict")
        raise RefusedError(
            message, answer.get("verdict", "deny"), answer.get("rule", "unavailable")
        )


def _freeze(tool: str, call: inspect.BoundArguments, skipped: set[str]) -> bytes:
    """Puts copies in `call`, which nobody can change during a hold, and describes those."""
    call.apply_defaults()
    judged: dict[str, object] = {}
    try:
        for key in [key for key in call.arguments if key not in skipped]:
            copy = call.arguments[key] = _copy(call.arguments[key])
            is_rest = call.signature.parameters[key].kind is inspect.Parameter.VAR_KEYWORD
            named = call.arguments[key] if is_rest else {key: copy}
            if judged.keys() & named.keys():
                raise ValueError("two arguments have one name")
            judged.update(named)
        return _line({"tool": tool, "arguments": judged})
    except (RecursionError, TypeError, ValueError) as error:
        raise RefusedError(f"cannot judge a call of {tool}: {error}", rule="bad-input") from error


def _copy(value: object) -> object:
    # Exact types, since a subclass can show one value and act as another.
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is list:
        return [_copy(item) for item in value]
    if type(value) is tuple:
        return tuple(_copy(item) for item in value)
    if type(value) is dict:
        members = {key: _copy(item) for key, item in list(value.items())}
        if all(type(key) is str for key in members):
            return members
        raise TypeError("a dictionary's keys must be strings")
    raise TypeError(f"a {type(value).__name__} is not JSON; pass plain data, or name it in `skip`")


def _line(message: dict[str, object]) -> bytes:
    return json.dumps(message, allow_nan=False, ensure_ascii=False).encode() + b"\n"


guard = Client().guard
