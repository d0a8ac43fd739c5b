"""Processes of `vaultsudo check --stream`. Each judges one call at a time."""

import contextlib
import json
import os
import subprocess
import weakref
from collections import deque
from typing import Any

IDLE = 4


class RefusedError(Exception):
    """The function did not run. The message is meant for the model."""

    def __init__(self, message: str, verdict: str = "deny", rule: str = "unavailable") -> None:
        super().__init__(message)
        self.verdict = verdict
        self.rule = rule


class Stream:
    def __init__(self, command: list[str]) -> None:
        self.owner = os.getpid()
        pipe = subprocess.PIPE
        try:
            # Unbuffered, so that a forked child has no half-written line to flush.
            self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0)  # noqa: S603
        except OSError as error:
            raise RefusedError(f"cannot start {command[0]}: {error}") from error
        self.close = weakref.finalize(self, _end, self.process, self.owner)

    def exchange(self, line: bytes) -> dict[str, Any]:
        source, sink, answer = self.process.stdout, self.process.stdin, b""
        try:
            while line and sink:
                line = line[sink.write(line) :]
            while source and not answer.endswith(b"\n") and (more := source.read(1 << 16)):
                answer += more
            return dict(json.loads(answer))
        except (OSError, TypeError, ValueError) as error:
            raise RefusedError("`vaultsudo check` gave no answer; see its error output") from error


def _end(process: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() == owner:
        process.kill()
        process.wait()
    for pipe in (process.stdin, process.stdout):
        if pipe:
            pipe.close()


class Pool:
    """A held call keeps its process, and the next call starts another."""

    def __init__(self, command: list[str]) -> None:
        self.command = command
        # Its ends are atomic, and it has no lock that a fork could leave held.
        self.idle: deque[Stream] = deque()

    def take(self) -> Stream:
        with contextlib.suppress(IndexError):
            while True:
                stream = self.idle.pop()
                # After a fork, the parent could read this process's verdict.
                if stream.owner == os.getpid() and stream.process.poll() is None:
                    return stream
        return Stream(self.command)

    def put_back(self, stream: Stream) -> None:
        if len(self.idle) < IDLE:
            self.idle.append(stream)
