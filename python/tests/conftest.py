import subprocess
import sys
import textwrap

import pytest
import streamlog


@pytest.fixture
def store(tmp_path):
    with streamlog.open(tmp_path / "data") as store:
        yield store


@pytest.fixture
def orders(store):
    """A stream with the entries 1-0 to 5-0."""
    orders = store.stream("orders")
    for n in range(1, 6):
        orders.append({"n": str(n)}, id=f"{n}-0")
    return orders


@pytest.fixture
def start(tmp_path):
    """Starts a script in the test's directory, with `streamlog` imported."""
    started = []

    def start(script):
        script = "import asyncio, os, sys, threading, time, streamlog\n" + textwrap.dedent(script)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(
            subprocess.Popen([sys.executable, "-uc", script], cwd=tmp_path, text=True, **pipes)
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def run(start):
    """Runs such a script, which must end cleanly, and returns what it has printed."""

    def run(script):
        with start(script) as process:
            try:
                out, errors = process.communicate(timeout=60)
            finally:
                process.kill()
        assert (process.returncode, errors) == (0, "")
        return out.strip()

    return run
