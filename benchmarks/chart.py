"""CPU beside the bare graph's, as a static SVG."""

import math
from xml.etree import ElementTree

import pygal
from pygal.style import Style

from benchmarks.results import Results
from benchmarks.targets import ratio

_SVG = "http://www.w3.org/2000/svg"
_GROUPS = {
    "burst.us_per_token": "Per token, burst",
    "paced.us_per_token": "Per token, paced",
    "short.ms_per_run": "Per short run",
}
_BARS = {
    "limit": ("No checkpointer", "#b1b7bd"),
    "sqlite.load.floor": ("Stock checkpointer, SQLite", "#a9cbe8"),
    "sqlite.load.runwire": ("Runwire, SQLite", "#0b62a4"),
    "postgres.load.floor": ("Stock checkpointer, PostgreSQL", "#a8dcc8"),
    "postgres.load.runwire": ("Runwire, PostgreSQL", "#00805c"),
    "peer": ("langgraph dev", "#d9822b"),
}


def is_complete(results: Results) -> bool:
    """Whether every bar was measured, at full size."""
    return results.scale == 1 and all(map(results.medians, _BARS))


def draw(results: Results) -> bytes | None:
    """None without the `load` scenario. The first bar of each group is its unit."""
    bars = {bar: figures for prefix, bar in _BARS.items() if (figures := results.medians(prefix))}
    if len(bars) < 2:
        return None
    (unit, _), base = next(iter(bars.items()))
    sizes = ("label", "major_label", "legend", "value")
    chart = pygal.Bar(
        title=f"CPU of server and database ({unit.lower()} = 1). Lower is better.",
        x_labels=list(_GROUPS.values()),
        width=860,
        height=420,
        explicit_size=True,
        legend_at_bottom=True,
        legend_at_bottom_columns=3,
        truncate_legend=-1,
        max_scale=6,
        print_values=True,
        print_values_position="top",
        formatter="{:.2f}".format,
        no_prefix=True,
        js=[],
        style=Style(
            # A ground of its own, so that it reads the same on a light page and a dark one.
            background="#ffffff",
            plot_background="#ffffff",
            foreground="#1f2328",
            foreground_strong="#1f2328",
            foreground_subtle="#d0d7de",
            guide_stroke_color="#d0d7de",
            major_guide_stroke_color="#d0d7de",
            colors=[colour for _, colour in bars],
            value_colors=["#1f2328"] * len(bars),
            opacity=1,
            font_family="Helvetica, Arial, sans-serif",
            **{f"{each}_font_size": 12 for each in sizes},
        ),
    )
    for (label, _), figures in bars.items():
        ratios = (ratio(figures[name], base[name]) for name in _GROUPS)
        chart.add(label, [None if math.isnan(each) else each for each in ratios])
    return _static(chart.render())


def _static(svg: bytes) -> bytes:
    """pygal always adds a script. Parsing also drops its comments, which hold links."""
    ElementTree.register_namespace("", _SVG)
    root = ElementTree.fromstring(svg)
    root.attrib.pop("id")  # Random, so every drawing would differ.
    for parent in root.iter(f"{{{_SVG}}}defs"):
        for script in parent.findall(f"{{{_SVG}}}script"):
            parent.remove(script)
    return bytes(ElementTree.tostring(root, encoding="utf-8"))
