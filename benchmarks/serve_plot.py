"""Draws latency against throughput, as an SVG, from the JSON of `serve.py --output`."""

import argparse
import json
import math
from html import escape
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1
WIDTH, HEIGHT = 720, 420
LEFT, RIGHT, TOP, BOTTOM = 60, 690, 50, 365
# Okabe and Ito's, which the colour-blind can tell apart.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]


def ticks(largest: float) -> list[float]:
    """Round numbers from 0 to past `largest`."""
    unit = 10.0 ** math.floor(math.log10(largest / 6))
    step = next(unit * factor for factor in (1, 2, 5, 10) if largest / (unit * factor) <= 6)
    return [step * index for index in range(int(largest / step) + 2)]


def text(x: float, y: float, words: str, attributes: str = 'text-anchor="middle"') -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(words)}</text>'


def draw(document: dict[str, Any]) -> str:
    lines = {
        name: sorted((int(b), r["tokens_per_second"], r["ms_per_step"]) for b, r in good.items())
        for name, row in document["models"].items()
        if (good := {batch: result for batch, result in row["batches"].items() if "error" not in result})
    }
    if not lines:
        raise ValueError("it has no measured batch")
    across = ticks(max(point[1] for points in lines.values() for point in points))
    up = ticks(max(point[2] for points in lines.values() for point in points))

    def place(rate: float, ms: float) -> tuple[float, float]:
        return LEFT + (RIGHT - LEFT) * rate / across[-1], BOTTOM - (BOTTOM - TOP) * ms / up[-1]

    devices = ", ".join(sorted({document["models"][name]["device_name"] for name in lines}))
    title = f"{devices}: {document['prompt_tokens']} + {document['new_tokens']} tokens over HTTP"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(WIDTH / 2, 20, title),
        text(WIDTH / 2, HEIGHT - 12, "Tokens a second, of all requests (labels give the batch)"),
        text(-(TOP + BOTTOM) / 2, 18, "ms a step", 'text-anchor="middle" transform="rotate(-90)"'),
    ]
    for rate in across:
        x, _ = place(rate, 0)
        parts += [f'<path d="M{x:.1f} {TOP}V{BOTTOM}" stroke="#ddd"/>', text(x, BOTTOM + 18, f"{rate:,g}")]
    for ms in up:
        _, y = place(0, ms)
        parts.append(f'<path d="M{LEFT} {y:.1f}H{RIGHT}" stroke="#ddd"/>')
        parts.append(text(LEFT - 8, y + 4, f"{ms:g}", 'text-anchor="end"'))
    for index, (name, points) in enumerate(lines.items()):
        colour = COLOURS[index % len(COLOURS)]
        placed = {batch: place(rate, ms) for batch, rate, ms in points}
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in placed.values())
        parts.append(f'<g fill="{colour}">')
        parts.append(text(LEFT + 125 * index, TOP - 8, f"● {name}", 'font-weight="bold"'))
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        for batch, (x, y) in placed.items():
            parts += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3.5"/>', text(x, y - 8, str(batch))]
        parts.append("</g>")
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("svg", type=Path)
    arguments = parser.parse_args()
    try:
        document = json.loads(arguments.results.read_text())
        if document["version"] != FORMAT_VERSION:
            raise ValueError(f"its version is {document['version']!r}, and not {FORMAT_VERSION}")
        arguments.svg.write_text(draw(document), encoding="utf-8")
    except (OSError, ValueError) as error:
        parser.error(f"cannot draw {arguments.results}: {error}")
    except (KeyError, TypeError):
        parser.error(f"{arguments.results} is not from serve.py")


if __name__ == "__main__":
    main()
