"""The speed benchmark's chart: Kintune against the faster peer, one panel a thread count."""

from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from bench.ratios import FASTER, mean_ratio, ratio
from bench.workspace import Row

COLOURS = {"untuned": "#a9c4de", "tuned": "#1f5c99"}
BAR = 0.38


def draw_panel(axes: Any, rows: list[Row], titles: list[str]) -> None:
    for offset, (build, colour) in zip((-BAR / 2, BAR / 2), COLOURS.items(), strict=True):
        ratios = [ratio(row, build, FASTER) for row in rows]
        places = [titles.index(row["title"]) + offset for row in rows]
        spread = [[r.median - r.low for r in ratios], [r.high - r.median for r in ratios]]
        medians = [r.median for r in ratios]
        whiskers = {"xerr": spread, "error_kw": {"linewidth": 0.8}}
        bars = axes.barh(places, medians, BAR, color=colour, label=build, **whiskers)
        mean = axes.barh(len(titles) + offset, mean_ratio(rows, build, FASTER), BAR, color=colour)
        for drawn in (bars, mean):
            axes.bar_label(drawn, fmt="%.2f", padding=3, fontsize=8)
    threads = rows[0]["threads"]
    axes.set_title("1 thread" if threads == 1 else f"{threads} threads")
    axes.axvline(1, color="#b03a2e", linewidth=1, zorder=0)
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)


def draw(rows: list[Row], path: Path) -> None:
    """Takes tuned rows at batch one."""
    counts = sorted({row["threads"] for row in rows})
    titles = list(dict.fromkeys(row["title"] for row in rows))
    figure = Figure((1.5 + 3.8 * len(counts), 1.8 + 0.42 * len(titles)), layout="constrained")
    panels = figure.subplots(1, len(counts), sharex=True, sharey=True, squeeze=False)[0]
    for axes, threads in zip(panels, counts, strict=True):
        draw_panel(axes, [row for row in rows if row["threads"] == threads], titles)
    panels[0].set_yticks(range(len(titles) + 1), [*titles, "Geometric mean"])
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    figure.supxlabel("Speed relative to the faster of ONNX Runtime and OpenVINO", fontsize=10)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "kintune"}):
        figure.savefig(path, metadata={"Date": None})
