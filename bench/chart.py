"""Draws results as an SVG on standard output: BENCH_RESULTS=FILE bench/run, then bench/chart.py FILE."""

import json
import math
import sys
from html import escape
from pathlib import Path

PANELS = ("Start-up", "Replay of 200 commands", "tar x, 20,000 small files, tmpfs")
ROW, LEFT, BAR = 20, 200, 360
# The scale is logarithmic, since one peer is a hundred times slower than another.
LOWEST, HIGHEST = 0.1, 100


def length(ratio: float) -> float:
    return BAR * math.log(max(ratio, LOWEST) / LOWEST) / math.log(HIGHEST / LOWEST)


def panel(title: str, seconds: dict[str, float], top: int) -> list[str]:
    base_name, base = next(iter(seconds.items()))
    heading = escape(f"{title} (× {base_name}; shorter is faster; logarithmic)")
    shapes = [f'<text x="10" y="{top}" font-weight="bold">{heading}</text>']
    for row, (name, taken) in enumerate(sorted(seconds.items(), key=lambda entry: entry[1]), 1):
        y, bar = top + row * ROW, length(taken / base)
        colour = {"sandpen": "#d9730d", "floor": "#d5dbe1"}.get(name.split()[0].rstrip(","), "#7b8794")
        shapes += [
            f'<text x="{LEFT - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LEFT}" y="{y - 12}" width="{bar:.0f}" height="15" fill="{colour}"/>',
            f'<text x="{LEFT + bar + 6:.0f}" y="{y}">{taken / base:.2f}</text>',
        ]
    return shapes


def main(results: str) -> None:
    measured = {row["title"]: row["seconds"] for row in map(json.loads, Path(results).read_text().splitlines())}
    shapes, top = [], ROW + 4
    for title in PANELS:
        shapes += panel(title, measured[title], top)
        top += (len(measured[title]) + 2) * ROW
    size = f'width="{LEFT + BAR + 80}" height="{top - ROW}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">')
    print(f'<rect {size} fill="white"/>', *shapes, "</svg>", sep="\n")


if __name__ == "__main__":
    main(sys.argv[1])
