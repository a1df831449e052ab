"""What the extension module leaves to Python: event loops, and calling handlers."""

from __future__ import annotations

import asyncio
import inspect
import itertools
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar
from weakref import WeakKeyDictionary

from ._native import Attempt, Entry, Jobs, Notifier, Operation, Range
from .errors import Reject, Retry

T = TypeVar("T")

log = logging.getLogger("streamlog")


class Dispatcher:
    """Resumes the tasks of one event loop when the store's threads wake them."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.notifier = Notifier()
        self.waiting: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.notifier.fileno(), self.wake)

    def wake(self) -> None:
        for token in self.notifier.take():
            future = self.waiting.get(token)
            if future is not None and not future.done():
                future.set_result(None)


dispatchers: WeakKeyDictionary[asyncio.AbstractEventLoop, Dispatcher] = WeakKeyDictionary()
tokens = itertools.count()


async def wait(operation: Operation[T]) -> T:
    loop, token = asyncio.get_running_loop(), next(tokens)
    dispatcher = dispatchers.get(loop) or dispatchers.setdefault(loop, Dispatcher(loop))
    try:
        while (result := operation.poll(dispatcher.notifier, token)) is None:
            future = dispatcher.waiting[token] = loop.create_future()
            await future
        return result[0]
    finally:
        dispatcher.waiting.pop(token, None)
        operation.close()


async def ready(value: T) -> T:
    return value


async def next_in_range(entries: Range) -> Entry:
    has_filled = False
    while (entry := entries._take(has_filled)) is None:
        if not (has_filled := await entries._fill()):
            raise StopAsyncIteration
    return entry


@contextmanager
def judged(jobs: Jobs, entry: Entry, attempt: Attempt) -> Iterator[None]:
    """Gives the verdict on a call of a handler. After Ctrl-C or cancelling, it stays pending."""
    try:
        yield
    except Retry as retry:
        attempt.retry(retry.delay)
    except Reject as rejection:
        log.warning("%s has rejected entry %s: %s", jobs.consumer, entry.id, rejection)
        attempt.reject(str(rejection))
    except Exception:
        log.exception(
            "%s has failed on entry %s, in delivery %d", jobs.consumer, entry.id, entry.deliveries
        )
        attempt.fail()
    except BaseException:
        # This counts only if the worker goes on, as when just its handler's task is cancelled.
        attempt.fail()
        raise
    else:
        attempt.done()


def check_handler(handler: Callable[..., object], is_async: bool) -> None:
    """Refuses one that would fail every job."""
    if inspect.iscoroutinefunction(handler) and not is_async:
        raise TypeError("an async handler needs a store from streamlog.aio.open()")
    if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
        raise TypeError("a handler must do its work, and not yield")
    # Some built-in functions have no signature.
    with suppress(ValueError):
        inspect.signature(handler, follow_wrapped=False).bind("an entry")


def check_done(result: object) -> None:
    """Its entry would be acknowledged without the work having been run."""
    if inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError(f"a handler must do its work, and not return a {type(result).__name__}")


def work(jobs: Jobs, handler: Callable[[Entry], object]) -> None:
    try:
        while job := jobs.next():
            with judged(jobs, *job):
                check_done(handler(job[0]))
    finally:
        jobs.close()


async def work_async(jobs: Jobs, handler: Callable[[Entry], object]) -> None:
    async def handle(entry: Entry, attempt: Attempt) -> None:
        with judged(jobs, entry, attempt):
            result = handler(entry)
            check_done(await result if inspect.isawaitable(result) else result)

    tasks: set[asyncio.Task[None]] = set()
    try:
        while job := await jobs.next():
            task = asyncio.create_task(handle(*job))
            tasks.add(task)
            task.add_done_callback(tasks.discard)
    finally:
        jobs.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
