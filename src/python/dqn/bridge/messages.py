"""The JSON Lines channel to the trainer."""

import json
import socket
import sys
import traceback
from contextlib import suppress
from typing import Any


class InputError(Exception):
    """The task cannot be trained on as configured."""


class EnvRuntimeError(Exception):
    """The environment returned an invalid value. A traceback would show only the bridge."""


class ChannelClosed(Exception):
    """The trainer has closed its end of the socket."""


class Channel:
    def __init__(self, fd: int) -> None:
        self.socket = socket.socket(fileno=fd)
        self.socket.settimeout(None)
        self.reader = self.socket.makefile("rb")

    def close(self) -> None:
        self.reader.close()
        self.socket.close()

    def send(self, **message: Any) -> None:
        sys.stdout.flush()  # the trainer may kill this process as soon as it has read the message
        with suppress(ConnectionError):
            self.socket.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)

    def receive(self) -> Any:
        with suppress(ConnectionError):
            if line := self.reader.readline():
                return json.loads(line)
        raise ChannelClosed

    def report_error(self, error: Exception) -> None:
        if isinstance(error, InputError):
            self.send(refusal=" ".join(str(error).split()))
        elif isinstance(error, EnvRuntimeError):
            self.send(error=str(error))
        else:
            self.report_env_exception(error)

    def report_env_exception(self, error: Exception) -> None:
        trace = traceback.TracebackException.from_exception(error)
        trace.stack[:] = [frame for frame in trace.stack if not frame.filename.startswith("<dqn")]
        self.send(error="the environment raised an exception\n" + "".join(trace.format()).rstrip())
