"""Threads, signals, exits, kills, forks, and serving other processes."""

import math
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import streamlog


def test_a_waiting_read_lets_other_threads_run(store):
    stream = store.stream("s")
    group = stream.ensure_group("g")
    with ThreadPoolExecutor() as threads:
        read = threads.submit(group.consumer("c").read, block=math.inf)
        while not group.consumers():
            pass
        id = stream.append({"a": "b"})
        assert read.result(60)[0].id == id


@pytest.mark.parametrize(
    "wait",
    [
        "consumer.read(block=1e9)",
        "stream.read('0', block=1e9)",
        "next(stream.follow())",
        "consumer.worker().run(print)",
    ],
)
def test_ctrl_c_interrupts_a_wait_which_then_takes_nothing(start, wait):
    process = start(f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stream = streamlog.open("data").stream("s")
        group = stream.ensure_group("g")
        consumer = group.consumer("c")
        try:
            threading.Timer(0.2, print, ["waiting"]).start()
            {wait}
        except KeyboardInterrupt:
            stream.append(dict(a="b"))
            print(len(group.consumer("other").read(block=60)))
    """)
    assert process.stdout.readline() == "waiting\n"
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60) == ("1\n", "")


ENDINGS = [
    """
    async def main():
        store = await streamlog.aio.open("data")
        await store.stream("s").append({"a": "b"})
    asyncio.run(main())
    """,
    """
    async def main():
        global store, read
        store = await streamlog.aio.open("data")
        read = asyncio.create_task(store.stream("other").read("0", block=1e9))
        await store.stream("s").append({"a": "b"})
    asyncio.run(main())
    """,
    """
    store = streamlog.open("data")
    store.serve(0)
    store.stream("s").append({"a": "b"})
    transaction = store.transaction()
    transaction.__enter__()
    store.stream("s").append({"never": "committed"})
    """,
    """
    store = streamlog.open("data")
    def spin():
        while True:
            store.stream("other").append({"a": "b"}, max_len=1)
    threading.Thread(target=spin, daemon=True).start()
    threading.Thread(target=lambda: store.stream("none").read("0", block=1e9), daemon=True).start()
    store.stream("s").append({"a": "b"})
    sys.exit(0)
    """,
]


@pytest.mark.parametrize("script", ENDINGS, ids=["await", "task", "transaction", "threads"])
def test_scripts_exit_cleanly_with_the_store_open(run, tmp_path, script):
    for _ in range(50):
        run(script)
    with streamlog.open(tmp_path / "data") as store:
        assert store.stream("s").length() == 50


@pytest.mark.parametrize("interval", [None, 10])
def test_a_killed_process_loses_nothing_that_has_returned(start, tmp_path, interval):
    told = []
    for _ in range(3):
        process = start(f"""
            store = streamlog.open("data", sync_interval={interval})
            while True:
                with store.transaction():
                    id = store.stream("a").append(dict(a="b"))
                    store.stream("b").append(dict(a="b"), id=id)
                print(id)
        """)
        told += [process.stdout.readline().strip() for _ in range(200)]
        process.kill()
        process.wait()
    with streamlog.open(tmp_path / "data") as store:
        a, b = ([str(entry.id) for entry in store.stream(name).range()] for name in "ab")
    assert a == b and set(told) <= set(a)


def test_a_child_of_fork_gets_an_error_and_harms_nothing(run):
    printed = run("""
        import gc, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        with streamlog.open("data") as store:
            stream, port = store.stream("s"), store.serve(0).port
            stream.append({"n": "1"})
            consumer, entries = stream.ensure_group("g").consumer("c"), stream.range()
            (has_tried, tell), (may_end, allow) = os.pipe(), os.pipe()
            if (child := os.fork()) == 0:
                for call in [lambda: stream.append({"n": "child"}), consumer.read, entries.__next__, store.close]:
                    try:
                        call()
                    except streamlog.ForkError:
                        print("refused")
                print(streamlog.open("data", read_only=True).stream("s").length())
                os.write(tell, b".")
                os.read(may_end, 1)
                sys.exit()
            os.read(has_tried, 1)
            stream.append({"n": "2"})
        # The child holds neither the lock nor the port.
        with streamlog.open("data") as store, store.serve(port):
            os.write(allow, b".")
            print(os.waitpid(child, 0)[1], [entry["n"] for entry in store.stream("s").range()])
    """)
    assert printed.splitlines() == ["refused"] * 4 + ["1", "0 ['1', '2']"]


def test_other_processes_use_the_store_through_redis_py(store, run):
    consumer = store.stream("s").ensure_group("g").consumer("c")
    with store.serve(0, password="made up") as server:
        run(
            f"import redis; redis.from_url({server.url!r}, password='made up').xadd('s', dict(a='b'))"
        )
        assert consumer.read(block=60)[0].fields == {"a": "b"}
        with pytest.raises(redis.AuthenticationError):
            redis.from_url(server.url).xlen("s")
        with pytest.raises(streamlog.StorageError, match="in use"):
            store.serve(server.port)
    with store.serve(unix_socket=store.path.with_name("socket")) as server:
        assert redis.from_url(server.url).xpending("s", "g")["pending"] == 1


def test_a_server_can_be_closed_while_a_client_waits_for_a_transaction(store):
    server = store.serve(0)
    with socket.create_connection(("127.0.0.1", server.port)) as client, store.transaction():
        store.stream("s").append({"a": "b"})
        client.sendall(b"XLEN s\r\n")
        time.sleep(0.05)
        server.close()
    assert store.stream("s").length() == 1


def test_fork_leaves_other_sockets_alone_and_finds_a_store_that_has_only_handles(run):
    printed = run("""
        import socket, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        stream, store = streamlog.open("held").stream("s"), streamlog.open("data")
        store.serve(0)
        with store.serve(0) as server:
            pass
        own = socket.create_server(("127.0.0.1", server.port))
        socket.setdefaulttimeout(5)
        if os.fork() == 0:
            files = [os.path.realpath(f"/dev/fd/{name}") for name in os.listdir("/dev/fd")]
            print(own.getsockname()[1] == server.port, any("LOCK" in file for file in files))
            os._exit(0)
        os.wait()
        print(os.get_blocking(own.fileno()))
    """)
    assert printed.splitlines() == ["True False", "True"]


def test_a_server_runs_until_it_is_closed_even_if_nothing_refers_to_it(run):
    assert (
        run("""
        import gc, redis
        url = streamlog.open("data").serve(unix_socket="a b#1%20").url
        gc.collect()
        print(redis.from_url(url).ping())
    """)
        == "True"
    )
