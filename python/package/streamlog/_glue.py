"""What the extension module leaves to Python: event loops, and calling handlers."""

from __future__ import annotations

import asyncio
import inspect
import itertools
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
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
    while (entry := entries._take()) is None:
        if not await entries._fill():
            raise StopAsyncIteration
    return entry


@contextmanager
def judged(entry: Entry, attempt: Attempt) -> Iterator[None]:
    """Gives the verdict on a call of a handler. After Ctrl-C or cancelling, it stays pending."""
    try:
        yield
    except Retry as retry:
        attempt.retry(retry.delay)
    except Reject as rejection:
        attempt.reject(str(rejection))
    except Exception:
        log.exception("the handler of entry %s has failed", entry.id)
        attempt.fail()
    else:
        attempt.done()


def work(jobs: Jobs, handler: Callable[[Entry], object]) -> None:
    try:
        while job := jobs.next():
            with judged(*job):
                result = handler(job[0])
                # It would be acknowledged without having been run.
                if inspect.iscoroutine(result):
                    result.close()
                    raise TypeError("an async handler needs a store from streamlog.aio.open()")
    finally:
        jobs.close()


async def work_async(jobs: Jobs, handler: Callable[[Entry], Awaitable[object]]) -> None:
    async def handle(entry: Entry, attempt: Attempt) -> None:
        with judged(entry, attempt):
            await handler(entry)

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
