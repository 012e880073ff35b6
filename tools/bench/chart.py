"""Draws each row's speed-up over its best peer."""

import math
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from shardc.files import staged

from .results import Result
from .tables import group_speedups

WIDTH, LABELS, NOTES, TOP, PITCH, BAR = 900, 320, 200, 48, 26, 16
LONGEST = 32  # a bar stops at this ratio, so that it does not squeeze the others
INK, GRID, FASTER, SLOWER = "#24292f", "#d0d7de", "#2f6fb3", "#c4572d"


def write(path: Path, results: list[Result]) -> None:
    bars = [(r.row.title, r.speedup(), r.best_peer) for r in results if not r.row.group]
    peers = {r.row.group: r.best_peer.split(",")[0] for r in results}
    for group, ratio in group_speedups(results).items():
        bars.append((group.title, ratio, f"{peers[group]}, geometric mean"))
    # Ratios go on a logarithmic axis, from 1x.
    exponents = [0, 1, *(math.log2(min(ratio, LONGEST)) for _, ratio, _ in bars)]
    low, high = math.floor(min(exponents)), math.ceil(max(exponents))
    bottom = TOP + PITCH * len(bars)
    svg = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg", fill=INK)
    svg.attrib |= {
        "viewBox": f"0 0 {WIDTH} {bottom + 30}",
        "font-family": "sans-serif",
        "font-size": "13",
    }

    def add(tag: str, text: str = "", **attributes: Any) -> None:
        spelled = {key.replace("_", "-"): str(value) for key, value in attributes.items()}
        ElementTree.SubElement(svg, tag, spelled).text = text

    def place(ratio: float) -> int:
        share = (math.log2(min(ratio, LONGEST)) - low) / (high - low)
        return round(LABELS + (WIDTH - LABELS - NOTES) * share)

    add("rect", width="100%", height="100%", fill="white")
    add("text", "Times as fast as the best peer, on the same cores", x=16, y=26, font_weight="bold")
    for tick in (2.0**exponent for exponent in range(low, high + 1)):
        add("line", x1=place(tick), x2=place(tick), y1=TOP - 6, y2=bottom, stroke=GRID)
        add("text", f"{tick:g}x", x=place(tick), y=bottom + 18, text_anchor="middle", font_size=11)
    for index, (title, ratio, peer) in enumerate(bars):
        y, (left, right) = TOP + PITCH * index, sorted([place(1), place(ratio)])
        add("text", title, x=LABELS - 10, y=y + BAR - 3, text_anchor="end")
        add(
            "rect",
            x=left,
            y=y,
            width=right - left,
            height=BAR,
            fill=FASTER if ratio >= 1 else SLOWER,
        )
        add("text", f"{ratio:.1f}x {peer}", x=right + 6, y=y + BAR - 3)
    ElementTree.indent(svg)
    with staged(path.parent) as stage:
        ElementTree.ElementTree(svg).write(stage / path.name)
