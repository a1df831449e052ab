"""Measures the package beside persist-queue, honker and a local Redis. All sync each commit.

pip install ./python persist-queue honker redis
python python/benches/peers.py --redis PATH/TO/redis-server --dir SCRATCH
"""

import argparse
import asyncio
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import honker
import persistqueue
import redis
import streamlog

FIELDS = {"order_id": "1001", "event": "paid", "note": "n" * 70}
BATCH = 1000
SCANNED = 100_000
THREADS = 16


class Queue(Protocol):
    def append(self, count: int) -> None:
        """Appends so many entries in one commit, as far as the store can."""

    def consume(self, count: int) -> int:
        """Takes so many, acknowledges them, and tells how many that was."""

    def scan(self) -> int:
        """Reads one field of every entry, and tells how many there are."""


class Streamlog:
    def __init__(self, store: streamlog.Store) -> None:
        self.stream = store.stream("s")
        self.group = self.stream.ensure_group("g")
        self.consumer = self.group.consumer("c")

    def append(self, count: int) -> None:
        if count == 1:
            self.stream.append(FIELDS)
        else:
            self.stream.append_many([FIELDS] * count)

    def consume(self, count: int) -> int:
        return self.group.ack(self.consumer.read(count=count))

    def scan(self) -> int:
        return sum(1 for entry in self.stream.range() if entry["event"])


class PersistQueue:
    """It has no batches, so this gives its own statement to its connection for them."""

    def __init__(self, queue: Any) -> None:
        self.queue = queue
        queue._putter.execute("PRAGMA synchronous=FULL")

    def append(self, count: int) -> None:
        if count == 1:
            self.queue.put(FIELDS)
            return
        rows = ((self.queue._serializer.dumps(FIELDS), time.time()) for _ in range(count))
        with self.queue._putter as connection:
            connection.executemany(self.queue._sql_insert, rows)

    def consume(self, count: int) -> int:
        items = [self.queue.get(block=False, raw=True) for _ in range(count)]
        return len([self.queue.ack(item) for item in items])

    def scan(self) -> int:
        return sum(1 for row in self.queue.queue() if row["data"]["event"])


class Honker:
    def __init__(self, db: Any) -> None:
        self.db, self.queue = db, db.queue("q")
        # It does not sync by default, and SQLite refuses this inside a transaction.
        with db.transaction() as own:
            own.execute("COMMIT")
            own.execute("PRAGMA synchronous=FULL")
            own.execute("BEGIN")
            assert own.query("PRAGMA synchronous") == [{"synchronous": 2}]

    def append(self, count: int) -> None:
        with self.db.transaction() as own:
            for _ in range(count):
                self.queue.enqueue(FIELDS, tx=own)

    def consume(self, count: int) -> int:
        return int(
            self.queue.ack_batch([job.id for job in self.queue.claim_batch("c", count)], "c")
        )

    def scan(self) -> int:
        rows = self.db.query("SELECT payload ->> 'event' AS event FROM _honker_live")
        return sum(1 for row in rows if row["event"])


class Redis:
    def __init__(self, client: Any) -> None:
        self.client = client
        client.xgroup_create("s", "g", "0", mkstream=True)

    def append(self, count: int) -> None:
        if count == 1:
            self.client.xadd("s", FIELDS)
            return
        with self.client.pipeline(transaction=False) as pipeline:
            for _ in range(count):
                pipeline.xadd("s", FIELDS)
            pipeline.execute()

    def consume(self, count: int) -> int:
        [(_, entries)] = self.client.xreadgroup("g", "c", {"s": ">"}, count=count)
        return int(self.client.xack("s", "g", *(id for id, _ in entries)))

    def scan(self) -> int:
        count, start = 0, b"-"
        while page := self.client.xrange("s", start, count=BATCH):
            count, start = (
                count + sum(1 for _, fields in page if fields[b"event"]),
                b"(" + page[-1][0],
            )
        return count


@contextmanager
def opened(name: str, dir: Path, redis_server: Path) -> Iterator[Queue]:
    if name == "streamlog":
        with streamlog.open(dir) as store:
            yield Streamlog(store)
    elif name == "persist-queue":
        with closing(persistqueue.SQLiteAckQueue(str(dir))) as queue:
            yield PersistQueue(queue)
    elif name == "honker":
        with closing(honker.open(str(dir / "db"))) as db:
            yield Honker(db)
    else:
        flags = "--port 0 --unixsocket socket --appendonly yes --appendfsync always --logfile log"
        with subprocess.Popen(
            [redis_server.absolute(), *flags.split(), "--save", ""], cwd=dir
        ) as server:
            try:
                while not (dir / "socket").exists() and server.poll() is None:
                    time.sleep(0.01)
                yield Redis(redis.Redis(unix_socket_path=str(dir / "socket")))
            finally:
                server.kill()


def rate(seconds: float, step: Callable[[], int]) -> float:
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        count += step()
    return count / elapsed


def appends(count: int, queue: Queue, seconds: float) -> float:
    def step() -> int:
        queue.append(count)
        return count

    return rate(seconds, step)


def cycles(count: int, queue: Queue, seconds: float) -> float:
    def step() -> int:
        queue.append(count)
        assert queue.consume(count) == count
        return count

    return rate(seconds, step)


def scans(queue: Queue, seconds: float) -> float:
    for _ in range(SCANNED // BATCH):
        queue.append(BATCH)
    assert queue.scan() == SCANNED
    return rate(seconds, queue.scan)


def from_threads(dir: Path, seconds: float) -> float:
    with streamlog.open(dir) as store, ThreadPoolExecutor(THREADS) as threads:
        queue = Streamlog(store)
        return sum(threads.map(lambda _: appends(1, queue, seconds), range(THREADS)))


def from_tasks(dir: Path, seconds: float) -> float:
    async def append(stream: streamlog.aio.Stream, until: float) -> None:
        while time.perf_counter() < until:
            await stream.append(FIELDS)

    async def main() -> float:
        async with streamlog.aio.open(dir) as store:
            stream, start = store.stream("s"), time.perf_counter()
            await asyncio.gather(*(append(stream, start + seconds) for _ in range(THREADS)))
            return await stream.length() / (time.perf_counter() - start)

    return asyncio.run(main())


STORES = ["streamlog", "persist-queue", "honker", "redis-py"]
WORKLOADS: dict[str, Callable[[Queue, float], float]] = {
    "Single appends": partial(appends, 1),
    f"Batches of {BATCH:,}": partial(appends, BATCH),
    "Queue cycle, singly": partial(cycles, 1),
    "Queue cycle, by 100": partial(cycles, 100),
    "Scan": scans,
}
CONCURRENT = {
    f"Single appends, {THREADS} threads": from_threads,
    f"Single appends, {THREADS} tasks": from_tasks,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--redis", type=Path, required=True)
    parser.add_argument("--dir", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=1.0)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    rates: dict[tuple[str, str], list[float]] = defaultdict(list)
    # In turn, so that a noisy moment hits all stores alike.
    for _ in range(options.rounds):
        for workload, measure in WORKLOADS.items():
            for name in STORES:
                with (
                    TemporaryDirectory(dir=options.dir) as dir,
                    opened(name, Path(dir), options.redis) as queue,
                ):
                    rates[workload, name].append(measure(queue, options.seconds))
        for workload, measure_alone in CONCURRENT.items():
            with TemporaryDirectory(dir=options.dir) as dir:
                rates[workload, "streamlog"].append(measure_alone(Path(dir), options.seconds))
    print("| Entries a second |", " | ".join(STORES), "|\n|---" + "|--:" * len(STORES) + "|")
    for workload in [*WORKLOADS, *CONCURRENT]:
        cells = (
            f"{statistics.median(own):,.0f}" if (own := rates[workload, name]) else ""
            for name in STORES
        )
        print(f"| {workload} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
