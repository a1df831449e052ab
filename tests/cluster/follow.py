"""Keeps appending to the stream argv[1], through the Sentinels on the ports after it."""

import sys
import time

from redis.exceptions import RedisError
from redis.sentinel import Sentinel

sentinel = Sentinel([("127.0.0.1", int(port)) for port in sys.argv[2:]], socket_timeout=1)
leader = sentinel.master_for("streamlog", socket_timeout=1)
for _ in range(5000):
    try:
        leader.xadd(sys.argv[1], {"a": "b"})
    except RedisError:
        time.sleep(0.05)
    time.sleep(0.02)
