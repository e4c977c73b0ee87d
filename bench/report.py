"""The speed benchmark's tables."""

import importlib.metadata
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from bench.engines import PEERS
from bench.ratios import FASTER, latency, mean_ratio, ratio, share_of_peak
from bench.table import table
from bench.workspace import Row


def machine() -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    compiler = subprocess.getoutput("${CC:-cc} --version").splitlines()[0]
    peers = (f"{title} {importlib.metadata.version(peer)}" for peer, title in PEERS.items())
    cores = f"{len(os.sched_getaffinity(0))} cores of {processor[1] if processor else 'a CPU'}"
    return "; ".join((cores, compiler, *peers)) + ".\n"


def label(row: Row) -> list[str]:
    return [row["title"], str(row["threads"])]


def by_threads(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: row["threads"])


def latency_table(rows: list[Row], build: str) -> str:
    def cells(row: Row) -> list[str]:
        best = ratio(row, build, FASTER)
        return [
            *label(row),
            *(f"{latency(row, engine):.1f}" for engine in (build, *PEERS)),
            *(f"{ratio(row, build, peer).median:.2f}" for peer in PEERS),
            f"{best.median:.2f}",
            f"{best.low:.2f}-{best.high:.2f}",
        ]

    def means(threads: str, group: list[Row]) -> list[str]:
        figures = (f"{mean_ratio(group, build, peer):.2f}" for peer in (*PEERS, FASTER))
        return ["**Geometric mean**", threads, "", "", "", *figures]

    single = [row for row in rows if row["batch"] == 1]
    counts = sorted({row["threads"] for row in single})
    lines = []
    for threads in counts:
        group = [row for row in single if row["threads"] == threads]
        lines += [*map(cells, group), means(str(threads), group)]
    if len(counts) > 1:
        lines.append(means("all", single))
    lines += [cells(row) for row in by_threads(rows) if row["batch"] > 1]
    header = (
        *("Model", "Threads", "Kintune, ms", *(f"{title}, ms" for title in PEERS.values())),
        *(*(f"vs {title}" for title in PEERS.values()), "vs faster", "Quartiles"),
    )
    return table(header, lines)


def peak_table(rows: list[Row]) -> str:
    lines = [
        [
            *label(row),
            profile["target"],
            f"{profile['flops'] / 1e9:.1f}",
            f"{profile['median_ms']:.1f}",
            f"{profile['peak_gflops']:.0f}",
            f"{share_of_peak(profile):.0%}",
        ]
        for row in by_threads(rows)
        for profile in row["profiles"]
    ]
    return table(("Model", "Threads", "Target", "GFLOP", "ms", "Peak, GFLOP/s", "Share"), lines)


def start_up_table(rows: list[Row]) -> str:
    titles = {"kintune": "Kintune"}
    for peer, title in PEERS.items():
        titles |= {peer: title, f"{peer} cached": f"{title}, cached"}
    cell = "{milliseconds:.0f} ms, {peak_megabytes:.0f} MB".format_map
    lines = [
        [*label(row), *(cell(row["start_ups"][key]) for key in titles)]
        for row in rows
        if "start_ups" in row
    ]
    return table(("Model", "Threads", *titles.values()), lines)


def cost_table(rows: list[Row]) -> str:
    def cells(row: Row) -> list[str]:
        tuned = row["builds"]["tuned"]
        return [
            *label(row),
            f"{row['builds']['untuned']['seconds']:.1f}",
            str(tuned["budget"]),
            f"{tuned['seconds']:.0f}",
            str(tuned["trials"]),
            f"{tuned['trials'] / tuned['seconds']:.1f}",
            f"{tuned['peak_megabytes']:.0f}",
        ]

    tuning = ("Budget, s", "Tune, s", "Trials", "Trials / s", "Tuner's peak, MB")
    return table(("Model", "Threads", "Compile, s", *tuning), [*map(cells, by_threads(rows))])


def sections(rows: list[Row]) -> Iterator[tuple[str, str]]:
    tuned = [row for row in rows if "tuned" in row["builds"]]
    if tuned:
        yield "Tuned", latency_table(tuned, "tuned")
    yield "Untuned", latency_table(rows, "untuned")
    if tuned:
        yield "Share of the FMA peak", peak_table(tuned)
        yield "Loading and first inference, with peak memory", start_up_table(tuned)
        yield "Cost of compiling and tuning", cost_table(tuned)


def markdown(rows: list[Row]) -> str:
    measured = [row for row in rows if "failure" not in row]
    parts = [machine(), *(f"### {title}\n\n{body}" for title, body in sections(measured))]
    parts += [
        f"**{row['title']} at {row['threads']} threads failed**, and is in no mean.\n"
        for row in rows
        if "failure" in row
    ]
    return "\n".join(parts)
