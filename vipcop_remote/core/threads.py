"""The crossings between blocking and async code."""

import asyncio
import contextvars
import functools
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_interrupt: contextvars.ContextVar[threading.Event] = contextvars.ContextVar("interrupt")


class Hangup(KeyboardInterrupt):
    """The terminal was closed. That stops work as Ctrl-C does, but is never the second Ctrl-C that hurries it."""


def interrupted() -> bool:
    """Whether the cancellation in progress is a Ctrl-C in a blocking call, and not an async caller's."""
    return _interrupt.get(threading.Event()).is_set()


def interruptible(work: Coroutine[Any, Any, T]) -> tuple[asyncio.Task[T], Callable[[], None]]:
    """A task for this work, and a function that acts on it as Ctrl-C does on a blocking call."""
    context, interrupt = contextvars.copy_context(), threading.Event()
    context.run(_interrupt.set, interrupt)
    task = asyncio.create_task(work, context=context)

    def stop() -> None:
        interrupt.set()
        task.cancel()

    return task, stop


async def uninterrupted(work: Awaitable[T]) -> T:
    """Finish this work even if cancelled. An interrupt is then moot, and any other cancellation goes on."""
    task, cancelled = asyncio.ensure_future(work), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled and not interrupted():
        raise cancelled
    return task.result()


async def off_loop(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run blocking work in a thread of its own, so that a stalled model holds up neither a pool nor the loop's exit."""
    return await asyncio.wrap_future(_in_thread(functools.partial(function, *args, **kwargs)))


def blocking(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """The blocking form of an async function. It has its own loop and thread, so it works inside a running loop.

    Ctrl-C cancels the function and waits for it to tidy up. It may return a result all the same: see `interrupted`.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        interrupt = threading.Event()
        started: Future[asyncio.Task[Any]] = Future()

        async def main() -> T:
            _interrupt.set(interrupt)
            started.set_result(asyncio.current_task())  # type: ignore[arg-type]
            return await function(*args, **kwargs)

        outcome = _in_thread(lambda: asyncio.run(main()))
        while not outcome.done():
            try:
                wait([outcome], timeout=0.2)  # an untimed wait cannot be interrupted on Windows
            except KeyboardInterrupt as signal:
                if isinstance(signal, Hangup) and interrupt.is_set():
                    continue
                interrupt.set()
                task = started.result()
                with suppress(RuntimeError):  # the loop has just closed
                    task.get_loop().call_soon_threadsafe(task.cancel)
        if interrupt.is_set() and isinstance(outcome.exception(), asyncio.CancelledError):
            raise KeyboardInterrupt
        return outcome.result()

    call.__name__ = call.__qualname__ = function.__name__.removeprefix("a")
    return call


def _in_thread(work: Callable[[], T]) -> Future[T]:
    """A daemon thread, unlike an executor's, does not keep the process alive for a model that has stalled."""
    outcome: Future[T] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), name="vipcop", daemon=True).start()
    return outcome
