"""Creates the environments that the trainer requests, and steps them until it quits."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

from .atari import make_atari_batch
from .baseline import Baseline, import_function
from .env_factory import extend_import_path, make_registered_env, register_arcade_envs
from .messages import Channel
from .serial import SerialBatch, make_envs
from .worker import Request, Worker


def open_registered_env(request: Request, channel: Channel, cleanup: ExitStack) -> Any:
    register_arcade_envs(request["id"])
    extend_import_path(request, cleanup)
    if batch := make_atari_batch(request):
        return cleanup.enter_context(closing(batch))
    return SerialBatch(make_envs(request, make_registered_env, channel, cleanup), request, cleanup)


def serve_batch(
    channel: Channel,
    memory_fd: int,
    request: Request,
    open_batch: Callable[[Request, Channel, ExitStack], Any],
    function: Callable[..., Any] | None = None,
    on_tick: Callable[[], bool] = lambda: True,
) -> None:
    """`function` is the caller's baseline. For `on_tick`, see Worker.iterate_commands."""
    with ExitStack() as cleanup:
        try:
            batch = open_batch(request, channel, cleanup)
            baseline = request["baseline"] and Baseline(
                function or import_function(request, cleanup)
            )
        except Exception as error:
            channel.report_error(error)
            return
        channel.send(**batch.spec)
        worker = Worker(memory_fd, request, batch.spec, channel.receive())
        batch.attach_worker(worker)
        worker.serve_commands(batch, baseline, channel, on_tick)
