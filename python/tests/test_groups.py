"""Consumer groups, their rules, and the worker."""

from datetime import timedelta

import pytest
import streamlog
from streamlog import StreamId


def numbers(entries):
    return [int(entry["n"]) for entry in entries]


@pytest.fixture
def group(orders):
    return orders.ensure_group("billing")


def test_entries_are_pending_until_they_are_acknowledged(orders, group):
    consumer = group.consumer("a")
    entries = consumer.read(count=3)
    assert group.ack(entry.id for entry in entries[:2]) == 2
    [pending] = group.pending()
    assert (pending.id, pending.consumer, pending.deliveries) == (StreamId(3), "a", 1)
    assert [(entry["n"], entry.deliveries) for entry in consumer.read_pending()] == [("3", 2)]
    assert [(own.name, own.pending, own.backlog) for own in orders.groups()] == [("billing", 1, 2)]
    assert group.ack_and_delete("3-0") == 1 and orders.get("3-0") is None
    assert repr(consumer) == "<Consumer 'a' in 'billing' of 'orders'>"


def test_a_group_can_start_anywhere_and_be_rewound(orders):
    group = orders.create_group("late", "end")
    assert group.consumer("a").read() == []
    group.set_cursor("3-0")
    assert numbers(group.consumer("a").read(no_ack=True)) == [4, 5]
    group.set_cursor(StreamId(2).time)
    assert numbers(group.consumer("a").read(count=1)) == [2]
    with pytest.raises(streamlog.ExistsError):
        orders.create_group("late")
    assert group.delete()
    with pytest.raises(streamlog.NotFoundError):
        group.consumer("a").read()


def test_pending_entries_can_be_claimed(group):
    entries, other = group.consumer("a").read(), group.consumer("b")
    assert other.claim(entries, min_idle=timedelta(hours=1)) == []
    assert numbers(other.claim(entries[0], min_idle=0)) == [1]
    assert other.touch(entries) == [StreamId(1)]
    assert numbers(other.auto_claim(min_idle=0, count=2)) == [1, 2]
    assert [(own.name, own.pending) for own in group.consumers()] == [("a", 3), ("b", 2)]
    assert numbers(group.consumer("c").read(claim_after=0)) != []


def test_a_delivery_rule_filters_and_retries_until_the_dead_letter(store, group):
    group.set_delivery(ack_wait=60, backoff=(0.001, 0.001), filter={"n": ["2"]})
    group.set_dead_letter("dead", max_deliveries=2)
    assert group.delivery().filter == {"n": ["2"]}
    assert group.dead_letter() == streamlog.DeadLetter("dead", 2)
    consumer = group.consumer("a")
    for delivery in [1, 2]:
        [entry] = consumer.read(block=60)
        assert (entry["n"], entry.deliveries) == ("2", delivery)
        assert consumer.nack(entry) == 1
    while not store.stream("dead").length():
        assert consumer.read(block=0.01) == []
    assert group.redrive() == 1
    group.pause()
    assert consumer.read() == []
    group.resume()
    assert numbers(consumer.read(block=60)) == [2]


def test_a_worker_acknowledges_retries_and_rejects(store, group, caplog):
    group.set_dead_letter("dead", max_deliveries=5)
    worker, seen = group.consumer("a").worker(claim_after=60, backoff=(0.001, 0.001)), []

    def handle(entry):
        seen.append(entry["n"])
        if len(seen) == 7:
            worker.stop()
        if entry.deliveries == 1 and entry["n"] in "234":
            raise {
                "2": streamlog.Retry(0.001),
                "3": streamlog.Reject("no stock"),
                "4": KeyError("x"),
            }[entry["n"]]

    worker.run(handle)
    assert sorted(seen) == list("1223445")
    assert group.pending() == []
    [letter] = store.stream("dead").range()
    assert "no stock" in letter.fields.values()
    assert "KeyError" in caplog.text


def test_a_worker_that_is_interrupted_leaves_its_entry_pending(group):
    def handle(entry):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        group.consumer("a").worker().run(handle)
    assert [own.id for own in group.pending()] == [StreamId(1)]


def test_a_handler_that_does_not_run_is_not_acknowledged(group, caplog):
    worker = group.consumer("a").worker()
    worker.run(lambda entry: worker.stop() or (n for n in []))
    assert [own.id for own in group.pending()] == [StreamId(1)]
    assert "must do its work" in caplog.text


async def coroutine(entry): ...


@pytest.mark.parametrize("handler", [None, lambda: None, coroutine, lambda entry: (yield)])
def test_a_handler_that_would_fail_every_job_is_refused(group, handler):
    with pytest.raises(TypeError):
        group.consumer("a").worker().run(handler)
    assert group.pending() == []
