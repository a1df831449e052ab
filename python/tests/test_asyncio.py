"""The same store from an event loop."""

import asyncio
import functools
import math
import os
import random

import pytest
import streamlog


def on_a_loop(test):
    """Runs a coroutine function with a store. The limit is only there to end a test that hangs."""

    def run(tmp_path):
        async def main():
            async with streamlog.aio.open(tmp_path / "data") as store:
                await asyncio.wait_for(test(store), 60)

        asyncio.run(main())

    functools.update_wrapper(run, test)
    del run.__wrapped__
    return run


@on_a_loop
async def test_calls_are_awaited(store):
    stream = store.stream("s")
    ids = await asyncio.gather(*(stream.append({"n": str(n)}) for n in range(3000)))
    assert [entry.id async for entry in stream.range()] == ids
    assert (await anext(stream.follow(ids[0]))).id == ids[1]
    group = await stream.ensure_group("g")
    assert await group.ack(await group.consumer("c").read(count=7)) == 7
    await store.backup(store.path.with_name("copy"))
    with pytest.raises(streamlog.NotFoundError):
        await stream.group("other").info()
    with pytest.raises(TypeError, match="async for"):
        list(stream.range())


@on_a_loop
async def test_waiting_reads_take_no_threads(store):
    stream = store.stream("s")
    group = await stream.ensure_group("g")
    threads = len(os.listdir("/proc/self/task"))
    reads = [
        asyncio.create_task(group.consumer(str(n)).read(count=1, block=math.inf))
        for n in range(1000)
    ]
    while (await group.info()).consumers < 1000:
        pass
    assert len(os.listdir("/proc/self/task")) <= threads
    ids = await stream.append_many([{"a": "b"}] * 1000)
    assert sorted(entry.id for [entry] in await asyncio.gather(*reads)) == ids


@pytest.mark.parametrize("kind", ["group", "no_ack", "follow"])
def test_cancelling_loses_no_entry(tmp_path, kind):
    async def test(store):
        stream, found, choices = store.stream("s"), [], random.Random(1)
        consumer, follower = (await stream.ensure_group("g")).consumer("c"), stream.follow()

        async def read():
            if kind == "follow":
                found.append(await anext(follower))
            else:
                found.extend(await consumer.read(count=2, block=math.inf, no_ack=kind == "no_ack"))

        for n in range(300):
            task, append = (
                asyncio.create_task(read()),
                asyncio.create_task(stream.append({"n": str(n)})),
            )
            await asyncio.sleep(choices.choice([0, 0, 0.0001, 0.001]))
            task.cancel()
            await asyncio.wait([task, append])
        while len(found) < 300:
            await read()
        assert [int(entry["n"]) for entry in found] == list(range(300))

    on_a_loop(test)(tmp_path)


@on_a_loop
async def test_the_loop_runs_while_a_transaction_is_open_and_cancelling_undoes_that(store):
    stream, is_open = store.stream("s"), asyncio.Event()
    consumer = (await stream.ensure_group("g")).consumer("c")
    early = asyncio.create_task(consumer.read(block=60))

    async def transact():
        async with store.transaction():
            await stream.append({"n": "undone"})
            is_open.set()
            await asyncio.Future()

    transaction = asyncio.create_task(transact())
    await is_open.wait()
    calls = [
        stream.length(),
        stream.read("0", block=60),
        anext(stream.follow("end")),
        consumer.read(block=60),
        anext(stream.range(), None),
    ]
    others = [asyncio.ensure_future(call) for call in calls]
    await asyncio.sleep(0.05)
    assert not any(task.done() for task in others)
    for task in [early, *others[1:]]:
        task.cancel()
    await asyncio.wait([early, *others[1:]])
    transaction.cancel()
    assert await others[0] == 0
    async with store.transaction():
        await stream.append({"n": "kept"})
    assert [entry["n"] for entry in await consumer.read()] == ["kept"]


@on_a_loop
async def test_a_worker_runs_its_handlers_side_by_side(store):
    stream, begun, all_begun = store.stream("s"), [], asyncio.Event()
    await stream.append_many([{"a": "b"}] * 8)
    group = await stream.ensure_group("g")
    worker = group.consumer("c").worker()

    async def handle(entry):
        begun.append(entry)
        if len(begun) == 8:
            all_begun.set()
            worker.stop()
        await all_begun.wait()

    await worker.run(handle, concurrency=8)
    assert await group.pending() == []


@on_a_loop
async def test_closing_ends_the_reads_that_wait(store):
    read = asyncio.create_task(store.stream("s").read("0", block=math.inf))
    await store.stream_names()
    await store.close()
    with pytest.raises(streamlog.ClosedError):
        await read


@on_a_loop
async def test_a_nested_transaction_that_outlives_the_outer_undoes_both_and_says_so(store):
    stream, is_open, may_end = store.stream("s"), asyncio.Event(), asyncio.Event()

    async def inner():
        async with store.transaction():
            await stream.append({"n": "inner"})
            is_open.set()
            await may_end.wait()
            with pytest.raises(streamlog.TransactionError):
                await stream.append({"n": "late"})

    with pytest.raises(streamlog.TransactionError, match="still open"):
        async with store.transaction():
            task = asyncio.create_task(inner())
            await is_open.wait()
            with pytest.raises(streamlog.TransactionError, match="another task"):
                await stream.append({"n": "outer"})
            with pytest.raises(streamlog.TransactionError, match="another task"):
                await store.transaction().__aenter__()
    may_end.set()
    with pytest.raises(streamlog.TransactionError, match="has ended first"):
        await task
    assert not await stream.exists()


@on_a_loop
async def test_a_call_is_made_where_it_is_awaited(store):
    stream = store.stream("s")
    early = stream.append({"n": "undone"})
    with pytest.raises(KeyError):
        async with store.transaction():
            late = stream.append({"n": "kept"})
            await early
            raise KeyError
    await late
    assert [entry["n"] async for entry in stream.range()] == ["kept"]


@on_a_loop
async def test_a_worker_goes_on_when_a_handler_is_cancelled(store):
    await store.stream("s").append({"a": "b"})
    worker = (
        (await store.stream("s").ensure_group("g")).consumer("c").worker(backoff=(0.001, 0.001))
    )
    deliveries = []

    async def handle(entry):
        deliveries.append(entry.deliveries)
        if entry.deliveries == 1:
            raise asyncio.CancelledError
        worker.stop()

    await worker.run(handle)
    assert deliveries == [1, 2]
