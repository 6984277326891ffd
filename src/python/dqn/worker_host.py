"""Hosts bridge workers in this process or its forks. See env/gymnasium/python_caller.h."""

import os
import pickle
import select
import signal
import socket
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import Any

from .bridge.messages import Channel, ChannelClosed
from .bridge.parent_death import kill_on_parent_exit
from .env_sources import EnvSource


class WorkerTraceback(Exception):
    """The `__cause__` of an exception from a worker process, with that process's traceback."""


class HostChannel(Channel):
    """Passes on the environment's exception objects, of which the trainer gets only the text."""

    on_exception: Callable[[Exception], Any]

    def report_env_exception(self, error: Exception) -> None:
        self.on_exception(error)
        super().report_env_exception(error)


def rebuild_exception(cls: type[Exception], args: tuple[Any, ...], attributes: Any) -> Exception:
    error = cls.__new__(cls, *args)
    vars(error).update(attributes)
    return error


def pickle_exception(error: Exception) -> bytes:
    """Pickle passes `error.args` to the constructor, which often has other parameters."""

    class ExceptionProxy:
        def __reduce__(self) -> tuple[Any, ...]:
            return rebuild_exception, (type(error), error.args, vars(error))

    trace = "\n" + "".join(traceback.format_exception(error)).rstrip()
    for candidate in (error, ExceptionProxy()):
        with suppress(Exception):
            if str(pickle.loads(data := pickle.dumps((candidate, trace)))[0]) == str(error):
                return data
    return pickle.dumps((RuntimeError(f"{type(error).__name__}: {error}"), trace))


class WorkerHost:
    """A run's only worker is served by this thread. With several workers, each is a fork."""

    def __init__(self, source: EnvSource) -> None:
        self.source = source
        self.socket, self.trainer_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.environ = {"DQN_CALLER_SOCKET": str(self.trainer_socket.fileno())}
        self.environ |= {"DQN_CALLER_HAS_OBJECT": "1"} if source.is_instance else {}
        self.errors: list[BaseException] = []
        self.child_pids: list[int] = []
        self.error_file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115

    def accept_request(self, on_tick: Callable[[], None], request_stop: Callable[[], None]) -> None:
        """If this thread becomes the worker, it calls `on_tick` until the trainer closes it."""
        if not (fds := socket.recv_fds(self.socket, 1, 3)[1]):
            return
        socket_fd, memory_fd, pipe_fd = fds
        with ExitStack() as cleanup, suppress(ChannelClosed):
            for fd in fds:
                os.set_inheritable(fd, False)
            cleanup.callback(os.close, memory_fd)
            cleanup.callback(os.close, pipe_fd)
            channel = cleanup.enter_context(closing(HostChannel(socket_fd)))
            request = channel.receive()
            # An environment may draw from the global generators, which cannot serve two threads.
            is_main_thread = threading.current_thread() is threading.main_thread()
            if not self.source.is_instance and not (request["alone"] and is_main_thread):
                self.fork_worker(channel, memory_fd, pipe_fd, request)
                return
            try:
                self.serve_in_thread(channel, memory_fd, pipe_fd, request, on_tick)
            except (KeyboardInterrupt, SystemExit) as error:
                self.errors.insert(0, error)
                request_stop()

    def serve_in_thread(
        self, channel: HostChannel, memory_fd: int, pipe_fd: int, request: Any, on_tick: Any
    ) -> None:
        from .bridge.main import serve_batch
        from .bridge.seeding import save_rng_states

        hangup_poll = select.poll()
        hangup_poll.register(pipe_fd)
        restore_caller_rngs = save_rng_states()

        def tick_with_caller_rngs() -> bool:
            """The caller's code and the environment have separate random streams."""
            nonlocal restore_caller_rngs
            restore_env_rngs = save_rng_states()
            restore_caller_rngs()
            on_tick()
            restore_caller_rngs = save_rng_states()
            restore_env_rngs()
            return not hangup_poll.poll(0)

        channel.on_exception = self.errors.append
        channel.send(has_gymnasium=True, is_caller=True)
        try:
            serve_batch(
                channel,
                memory_fd,
                request,
                self.source.open_batch,
                self.source.baseline,
                tick_with_caller_rngs,
            )
        finally:
            restore_caller_rngs()

    def fork_worker(self, channel: HostChannel, memory_fd: int, pipe_fd: int, request: Any) -> None:
        from .bridge.main import serve_batch

        self.child_pids = [pid for pid in self.child_pids if os.waitpid(pid, os.WNOHANG)[0] == 0]
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        if pid := os.fork():
            self.child_pids.append(pid)
            return
        try:
            os.setsid()
            kill_on_parent_exit(pipe_fd)
            self.socket.close()
            if torch := sys.modules.get("torch"):
                torch.set_num_threads(1)  # its thread pool does not survive a fork
            channel.on_exception = lambda error: self.error_file.write(pickle_exception(error))
            channel.send(has_gymnasium=True)
            serve_batch(channel, memory_fd, request, self.source.open_batch, self.source.baseline)
        except ChannelClosed:
            pass
        except BaseException:
            traceback.print_exc()
        finally:
            with suppress(Exception):
                sys.stdout.flush()
            os._exit(0)

    def close(self) -> None:
        """Call it after the trainer has exited."""
        for pid in self.child_pids:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        with self.socket, self.trainer_socket, self.error_file as file:
            file.seek(0)
            if data := file.read():
                error, trace = pickle.loads(data)
                error.__cause__ = WorkerTraceback(trace)
                self.errors.append(error)
