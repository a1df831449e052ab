"""Opening, transactions, backups, and what a wrong call gets."""

import contextvars
import inspect
import itertools
import math
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

import pytest
import streamlog


def test_a_transaction_is_whole_or_absent_and_can_be_nested(store):
    a, b = store.stream("a"), store.stream("b")
    with store.transaction():
        a.append({"n": "1"})
        with pytest.raises(KeyError), store.transaction():
            b.append({"n": "1"})
            assert b.length() == 1
            raise KeyError
        assert len(list(a.range())) == 1
        with pytest.raises(streamlog.TransactionError):
            a.read("end", block=1)
    with pytest.raises(KeyError), store.transaction():
        a.delete()
        raise KeyError
    assert (a.length(), b.exists()) == (1, False)


def test_a_transaction_that_is_misused_gives_an_error_or_a_warning(store):
    stream = store.stream("s")

    def recurse():
        with store.transaction():
            recurse()

    def generate():
        with store.transaction():
            stream.append_many([{"a": "b"}] * 30)
            entries = stream.range()
            next(entries)
            yield entries

    with pytest.raises(streamlog.TransactionError, match="deep"):
        recurse()
    generator = generate()
    entries = next(generator)
    with pytest.raises(streamlog.TransactionError, match="another task"):
        contextvars.Context().run(stream.length)
    with pytest.warns(RuntimeWarning, match="generator"):
        generator.close()
    with pytest.raises(streamlog.TransactionError, match="undone"):
        next(entries)
    assert not stream.exists()


def test_transactions_of_threads_are_isolated(store):
    stream = store.stream("s")

    def add(_):
        with store.transaction():
            stream.append({"n": str(stream.length())})

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(add, range(200)))
    assert [entry["n"] for entry in stream.range()] == [str(n) for n in range(200)]


def test_a_second_opener_is_told_of_serve_and_may_read(store, orders):
    with pytest.raises(streamlog.LockedError, match=r"store\.serve\(\)"):
        streamlog.open(store.path)
    with streamlog.open(store.path, read_only=True) as reader:
        orders.append({"n": "6"})
        assert reader.stream("orders").read("5-0", block=60)[0]["n"] == "6"
        with pytest.raises(streamlog.ReadOnlyError):
            reader.stream("orders").trim(max_len=0)


def test_a_backup_opens_as_a_store(store, orders, tmp_path):
    store.backup(tmp_path / "copy")
    with streamlog.open(tmp_path / "copy", create=False) as copy:
        assert list(copy.stream("orders").range()) == list(orders.range())
    with pytest.raises(streamlog.NotFoundError):
        streamlog.open(tmp_path / "missing", create=False)


def test_damage_is_an_exception(store, orders):
    store.close()
    (store.path / "checkpoint").write_bytes(b"damage")
    with pytest.raises(streamlog.CorruptError, match="checkpoint"):
        streamlog.open(store.path)


def test_at_the_cap_a_trim_makes_room(tmp_path):
    with streamlog.open(tmp_path, max_disk_bytes=16 << 20) as store:
        stream, fields = store.stream("s"), {"v": bytes(100_000)}
        with pytest.raises(streamlog.DiskFullError):
            for _ in range(1000):
                stream.append(fields)
        assert stream.trim(max_len=0) > 0
        stream.append(fields)


def test_huge_values_and_endless_iterators_are_refused(tmp_path):
    with streamlog.open(tmp_path, max_entry_size=1 << 10, max_commit_size=1 << 20) as store:
        stream = store.stream("s")
        for call in [
            lambda: stream.append({"v": bytes(2000)}),
            lambda: stream.append({"v": bytes(2 << 20)}),
            lambda: stream.append(itertools.repeat(("", ""))),
            lambda: stream.append_many(itertools.repeat({})),
            lambda: store.stream("s" * 100_000),
        ]:
            with pytest.raises(streamlog.TooLargeError):
                call()
        assert not stream.exists()


def test_closed_handles_raise(store, orders):
    group, entries, follower = orders.ensure_group("g"), orders.range(), orders.follow("end")
    store.close()
    store.close()
    for call in [
        orders.length,
        group.consumer("c").read,
        group.info,
        store.transaction().__enter__,
        store.serve,
        entries.__next__,
        follower.__next__,
    ]:
        with pytest.raises(streamlog.ClosedError):
            call()


ODD = [
    None,
    True,
    -1,
    0,
    2**64 - 1,
    10**40,
    math.nan,
    1e300,
    "",
    "x",
    "\ud800",
    b"\xff",
    "1-1",
    [],
    [[]],
    {1: 2},
    {"a": "b"},
    (1, 1),
    timedelta.max,
    datetime.min,
    datetime.max,
    object(),
]
USUAL = {
    "fields": {"a": "b"},
    "entries": [],
    "name": "n",
    "reason": "r",
    "token": "1-1",
    "min_idle": 0,
    "pattern": None,
}


def test_no_argument_panics(store, orders):
    group, tried = orders.ensure_group("g"), 0
    for handle in [orders, group, group.consumer("c")]:
        for name, method in inspect.getmembers(handle, inspect.isbuiltin):
            parameters = {} if name.startswith("_") else inspect.signature(method).parameters
            usual = {
                key: USUAL.get(key, "1-0")
                for key, own in parameters.items()
                if own.default is own.empty
            }
            for key, value in itertools.product(parameters.keys() - {"block"}, ODD):
                orders.ensure_group("g")
                tried += 1
                try:
                    repr(method(**usual | {key: value}))
                except (streamlog.Error, TypeError, ValueError, OverflowError) as error:
                    assert type(error) is not streamlog.Error, (name, key, value)
    assert tried > 1000


def test_all_that_is_public_has_a_docstring():
    for name in set(streamlog.__all__) - {"Fields"}:
        own = getattr(streamlog, name)
        members = [
            member
            for key, member in vars(own).items()
            if callable(member) and not key.startswith("_")
        ]
        assert own.__doc__ and (
            inspect.ismodule(own) or all(member.__doc__ for member in members)
        ), name


@pytest.mark.parametrize("page", ["docs/python.md", "README.md"])
def test_the_examples_in_the_docs_run(run, page):
    examples = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / page).read_text(), re.DOTALL
    )
    assert examples
    for example in examples:
        printed = run(example).splitlines()
        assert printed == re.findall(r"print\(.*  # (.*)", example)
