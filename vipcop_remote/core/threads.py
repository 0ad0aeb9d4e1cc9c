"""Calling async code from blocking code and the reverse, and what Ctrl-C does to either."""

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
    """The terminal was closed. It acts as a first Ctrl-C, but never as the second, which aborts."""


def interrupted() -> bool:
    """Whether the current cancellation comes from Ctrl-C, and not from an async caller."""
    return _interrupt.get(threading.Event()).is_set()


def interruptible(work: Coroutine[Any, Any, T]) -> tuple[asyncio.Task[T], Callable[[], None]]:
    """A task for this work, and a function that acts on it as Ctrl-C does on a blocking call."""
    context = contextvars.copy_context()
    interrupt = threading.Event()
    context.run(_interrupt.set, interrupt)
    task = asyncio.create_task(work, context=context)

    def stop() -> None:
        interrupt.set()
        task.cancel()

    return task, stop


async def uninterrupted(work: Awaitable[T]) -> T:
    """Finish this work even if cancelled. Afterwards, raise any cancellation but a Ctrl-C."""
    task = asyncio.ensure_future(work)
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled and not interrupted():
        raise cancelled
    return task.result()


async def off_loop(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `asyncio.to_thread`, but a stalled model holds up neither a pool nor the loop's exit."""
    return await asyncio.wrap_future(_in_thread(functools.partial(function, *args, **kwargs)))


def blocking(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """The blocking form of an async function.

    It runs its own event loop in its own thread, so it also works inside a running loop, as in
    a notebook. Ctrl-C cancels the function and waits for it to clean up. The function can ask
    `interrupted`, and return its best result so far.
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
    """Run in a daemon thread. An executor's would keep the process alive for a stalled model."""
    outcome: Future[T] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(run,), name="vipcop", daemon=True).start()
    return outcome
