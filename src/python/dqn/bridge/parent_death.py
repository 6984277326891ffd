"""Terminates a worker process when the trainer exits."""

import fcntl
import os
import signal


def kill_on_parent_exit(pipe_fd: int) -> None:
    """When the pipe's write end closes, the kernel kills this process group, even if it hangs."""
    fcntl.fcntl(pipe_fd, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(pipe_fd, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(pipe_fd, fcntl.F_SETFL, os.O_ASYNC)
    # A scheduler signals every process of a job, but a worker must outlive the trainer's save.
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signum, lambda *_: None)
