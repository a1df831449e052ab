#!/usr/bin/env python3
"""Draws streamlog's speed against the best peer's, from the table that `peers` prints.

usage: chart.py CHART.svg < TABLE.md    (needs matplotlib)"""

import sys

import matplotlib.pyplot as plt

WORKLOADS = {
    "append/durable-1-thread": "Durable append, 1 thread",
    "append/durable-16-threads": "Durable, 16 threads",
    "append/durable-1000-streams": "Durable, 16 threads, 1,000 streams",
    "append/durable-batch": "Durable batches of 1,000",
    "append/unsynced-single": "Single append, Interval",
    "append/unsynced-single-mapped": "The same, with a mapped journal",
    "append/unsynced-batch": "Batches of 1,000, Interval",
    "history/scan": "Warm scan",
    "history/seek": "Seek and read 10",
    "queue/singly-1-worker": "Queue, singly, 1 worker",
    "queue/singly-16-workers": "Queue, singly, 16 workers",
    "queue/by-100-1-worker": "Queue, by 100, 1 worker",
    "queue/by-100-16-workers": "Queue, by 100, 16 workers",
    "server/xadd-always-c1": "XADD, always, 1 client",
    "server/xadd-always-c50": "XADD, always, 50 clients",
    "server/xadd-always-c50-1000-streams": "XADD, always, 50 clients, 1,000 streams",
    "server/xadd-everysec-c50-p16": "XADD, interval, 50 clients, pipeline 16",
    "server/xrange-c1": "XRANGE COUNT 100, 1 client",
    "server/xrange-c50": "XRANGE COUNT 100, 50 clients",
}


def number(text: str) -> float:
    return float(text.replace("k", "e3").replace("M", "e6"))


def main() -> None:
    rates: dict[str, dict[str, float]] = {}
    for line in sys.stdin:
        cells = [cell.strip() for cell in line.split("|")]
        if len(cells) == 8 and cells[1] in WORKLOADS and cells[5].endswith("/s"):
            rates.setdefault(cells[1], {})[cells[2]] = number(cells[3])
    if mapped := rates.get("append/unsynced-single", {}).get("streamlog-mapped"):
        rates["append/unsynced-single-mapped"] = rates["append/unsynced-single"] | {"streamlog": mapped}
    labels, ratios = [], []
    for workload in filter(rates.__contains__, WORKLOADS):
        ours = rates[workload].pop("streamlog")
        # Its other forms are no peers.
        rates[workload] = {name: rate for name, rate in rates[workload].items() if "streamlog" not in name}
        peer, best = max(rates[workload].items(), key=lambda item: item[1])
        labels.append(f"{WORKLOADS[workload]} ({peer})")
        ratios.append(ours / best)
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(8, 6), layout="constrained")
    bars = axes.barh(labels, ratios, color=["#2a7ab0" if ratio >= 1 else "#c8793c" for ratio in ratios])
    axes.bar_label(bars, fmt="%.2f", label_type="center", color="white")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.set_xlabel("streamlog's median rate, divided by the best peer's")
    figure.savefig(sys.argv[1], metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
