"""Streams, their entries and their IDs."""

import itertools
import pickle
from datetime import datetime, timedelta, timezone

import pytest
import streamlog
from streamlog import StreamId


def numbers(entries):
    return [int(entry["n"]) for entry in entries]


def test_ids_compare_hash_and_print():
    id = StreamId("1700000000000-2")
    assert (id.ms, id.seq, str(id)) == (1700000000000, 2, "1700000000000-2")
    assert id.time == datetime(2023, 11, 14, 22, 13, 20, tzinfo=timezone.utc)
    assert StreamId("9-0") < StreamId(10) < StreamId(10, 1) < id
    assert {id, eval(repr(id)), pickle.loads(pickle.dumps(id))} == {id}


def test_values_are_text_or_bytes_as_they_are_asked_for(store):
    stream = store.stream("s")
    id = stream.append(
        [("name", "Zoë"), (b"blob", bytearray(b"\xff\0")), ("name", memoryview(b"x"))]
    )
    entry = stream.get(id)
    assert (entry.id, entry["name"], entry[b"name"], entry[b"blob"]) == (
        id,
        "Zoë",
        "Zoë".encode(),
        b"\xff\0",
    )
    assert entry.raw == [(b"name", "Zoë".encode()), (b"blob", b"\xff\0"), (b"name", b"x")]
    assert ("name" in entry, "other" in entry, entry.get("other", 7)) == (True, False, 7)
    assert repr(entry) == f"<Entry {id} {{'name': 'Zoë', 'blob': b'\\xff\\x00', 'name': 'x'}}>"
    with pytest.raises(streamlog.DecodeError, match="blob"):
        entry["blob"]
    with pytest.raises(KeyError):
        entry["other"]


def test_an_entry_can_be_pickled_and_used_as_a_mapping(store, orders):
    [entry] = orders.ensure_group("g").consumer("c").read(count=1)
    copy = pickle.loads(pickle.dumps(entry))
    assert (copy, copy.deliveries, dict(copy), list(copy)) == (entry, 1, {"n": "1"}, ["n"])
    assert orders.get(orders.append(entry)).fields == {"n": "1"}
    assert len(orders) == 6 and store.stream("empty")


def test_a_wrong_value_is_named(orders):
    with pytest.raises(TypeError, match="field 'total'.*not int"):
        orders.append({"n": "1", "total": 42})
    with pytest.raises(TypeError, match="append_many"):
        orders.append([{"n": "1"}])
    with pytest.raises(streamlog.ConflictError) as raised:
        orders.append({"n": "6"}, if_new=True)
    assert raised.value.last_id == StreamId(5)


def test_a_name_that_is_not_text_can_be_listed_and_used_again(store):
    store.stream(b"\xff").append({"a": "b"})
    [name] = store.stream_names()
    assert store.stream(name).length() == 1


def test_ranges_have_bounds_and_a_direction(orders):
    assert numbers(orders.range()) == [1, 2, 3, 4, 5]
    assert numbers(orders.range("2", StreamId(4))) == [2, 3, 4]
    assert numbers(orders.range(after="2-0", count=2)) == [3, 4]
    assert numbers(orders.range(reverse=True, count=2)) == [5, 4]
    assert numbers(orders.range(StreamId(2).time, StreamId(3).time)) == [2, 3]
    assert numbers(orders.read("3-0")) == [4, 5]
    assert orders.read("end", block=timedelta(milliseconds=1)) == []
    assert numbers(itertools.islice(orders.follow("1-0"), 2)) == [2, 3]


def test_a_range_is_read_as_it_goes_and_stays_as_it_began(store):
    stream = store.stream("s")
    entries = stream.range()
    ids = stream.append_many({"n": str(n)} for n in range(5000))
    assert next(entries).id == ids[0]
    stream.trim(max_len=0)
    assert numbers(entries) == list(range(1, 5000))


@pytest.mark.parametrize(
    ("refs", "left", "pending"),
    [("keep", [4, 5], 2), ("delete", [4, 5], 0), ("acked", [2, 3, 4, 5], 2)],
)
def test_trims_have_three_modes(orders, refs, left, pending):
    group = orders.ensure_group("g")
    group.ack(group.consumer("c").read(count=3)[0])
    assert orders.trim(min_id="4", refs=refs) == 5 - len(left)
    assert (numbers(orders.range()), len(group.pending())) == (left, pending)


def test_counters_can_be_set(orders):
    assert orders.delete_entries(["2-0", "9-0"]) == 1
    orders.set_counters("100-5", entries_added=42, max_deleted_id="50-0")
    info = orders.info()
    assert (info.length, info.entries_added, info.max_deleted_id) == (4, 42, StreamId(50))
    assert orders.append({"n": "6"}, id="100-*", max_len=1) == orders.last_id() == StreamId(100, 6)
    assert orders.length() == 1


def test_appends_can_be_conditional_or_idempotent(orders):
    for condition in [{"if_last_id": "4-0"}, {"if_new": True}, {"id": "5-0"}]:
        with pytest.raises(streamlog.ConflictError):
            orders.append({"n": "6"}, **condition)
    orders.append({"n": "6"}, if_last_id="5-0")
    orders.set_idempotency(duration=timedelta(hours=1))
    assert len({orders.append({"n": "7"}, producer="p", key="k") for _ in range(2)}) == 1
    assert len({orders.append({"n": "8"}, producer="p") for _ in range(2)}) == 1
    assert numbers(orders.range("6")) == [6, 7, 8]


def test_rules_of_retention_and_expiry_are_kept(orders):
    orders.set_retention(max_age=timedelta(days=36500), max_len=100)
    assert orders.retention() == streamlog.Retention(timedelta(days=36500), None, 100, False)
    orders.set_retention()
    assert orders.retention() is None
    at = datetime(2999, 1, 1, tzinfo=timezone.utc)
    assert orders.expire(at=at) and orders.info().expires_at == at
    assert orders.expire(delay=0) and not orders.exists()


def test_a_scheduled_entry_comes_unless_it_is_cancelled(orders):
    token = orders.schedule({"n": "7"}, at=datetime.now() + timedelta(days=1))
    assert [(own.token, own.raw) for own in orders.scheduled()] == [(token, [(b"n", b"7")])]
    assert orders.unschedule(token) and not orders.unschedule(token)
    orders.schedule({"n": "6"}, delay=0.01)
    assert numbers(orders.read("5-0", block=60)) == [6]


def test_a_feed_tells_of_appends_in_their_order(store):
    feed = store.stream("feed")
    feed.set_feed("user-*")
    for n, name in enumerate(["user-2", "other", "user-1"]):
        store.stream(name).append({"n": str(n)})
    first, second = feed.read_feed()
    assert (first.stream, second.stream, second.entry["n"]) == ("user-2", "user-1", "2")
    assert next(feed.follow_feed(first.position)) == second
    assert feed.read_feed(feed.feed_end()) == []


def test_streams_can_be_renamed_and_deleted(store, orders):
    assert store.stream("other").create()
    with pytest.raises(streamlog.ExistsError):
        orders.rename("other")
    orders.rename("other", replace=True)
    assert store.stream_names() == ["other"]
    assert store.stream("other").delete() and not orders.delete()
