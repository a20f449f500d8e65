"""Draws each step's time beside its fastest peer's, as an SVG."""

from dataclasses import dataclass

LEFT, BAR_WIDTH, ROW, TOP = 140, 420, 44, 40


@dataclass(frozen=True)
class Pair:
    step: str
    ours: float
    theirs: float
    peer: str


def svg(pairs: list[Pair]) -> str:
    height = TOP + ROW * len(pairs)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        f'<rect width="720" height="{height}" fill="#fff"/>',
        '<text x="12" y="22" font-weight="bold">Seconds a step, each row to its own scale; '
        "shorter is better</text>",
    ]
    for row, pair in enumerate(pairs):
        y = TOP + row * ROW
        parts.append(f'<text x="12" y="{y + 21}">{pair.step}</text>')
        bars = [(pair.ours, "ticklake", "#0b6e99"), (pair.theirs, pair.peer, "#b5bcc4")]
        for line, (seconds, name, colour) in enumerate(bars):
            width, top = BAR_WIDTH * seconds / max(pair.ours, pair.theirs), y + line * 17
            parts += [
                f'<rect x="{LEFT}" y="{top}" width="{width:.0f}" height="15" fill="{colour}"/>',
                f'<text x="{LEFT + width + 6:.0f}" y="{top + 12}">{name} {seconds:.2f} s</text>',
            ]
    return "\n".join([*parts, "</svg>\n"])
