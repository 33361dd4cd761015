"""The results of a race, as a table and as a chart."""

from html import escape

Figures = dict[str, float]
OURS = "cinnabar"
# The lead over the best of the others that each figure is held to.
TARGETS = {
    "start to first request, ms": 17,
    "one-shot run, ms": 14,
    "tool round, ms": 3,
    "tool round (last 20), ms": 3,
    "memory after the rounds, MB": 9,
    "resume to first request, ms": 10,
    "20,000 deltas, ms": 4,
    "10 headless runs, MB": 9,
    "launch to first key drawn, ms": 4,
    "key to screen, ms": 3,
    "1 window, MB": 6,
    "10 windows, MB": 8,
}
COLUMNS, PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH, LINE = 3, 290, 62, 160, 17


def lead(results: dict[str, Figures], name: str) -> float | None:
    others = [figures[name] for agent, figures in results.items() if agent != OURS and name in figures]
    ours = results.get(OURS, {}).get(name)
    return min(others) / ours if others and ours else None


def table(results: dict[str, Figures]) -> str:
    rows = [["Figure", *results, "Lead over the best", "Target"], ["---"] * (len(results) + 3)]
    for name in dict.fromkeys(name for figures in results.values() for name in figures):
        values = [f"{figures[name]:.1f}" if name in figures else "-" for figures in results.values()]
        ratio, target = lead(results, name), TARGETS.get(name)
        missed = ", missed" if ratio and target and ratio < target else ""
        rows.append([name, *values, f"{ratio:.1f}x" if ratio else "-", f"{target}x{missed}" if target else "-"])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def panel(name: str, values: Figures) -> str:
    parts = [f'<text font-weight="bold">{escape(name)}</text>']
    for place, (agent, value) in enumerate(sorted(values.items(), key=lambda pair: pair[1]), 1):
        y, width = place * LINE, max(1, round(BAR_WIDTH * value / max(values.values())))
        colour = "#d9381e" if agent == OURS else "#9aa0a6"
        parts += [
            f'<text y="{y}">{escape(agent)}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{y - 10}" width="{width}" height="12" fill="{colour}"/>',
            f'<text x="{LABEL_WIDTH + width + 4}" y="{y}">{value:,.1f}</text>',
        ]
    return "".join(parts)


def chart(results: dict[str, Figures]) -> str:
    """A panel of bars for each figure that has a target, each on a linear scale of its own."""
    names, height = [name for name in TARGETS if name in results.get(OURS, {})], (len(results) + 2) * LINE
    size = f'width="{COLUMNS * PANEL_WIDTH + 16}" height="{-(-len(names) // COLUMNS) * height + 12}"'
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#202124">']
    lines.append('<rect width="100%" height="100%" fill="#fff"/>')
    for place, name in enumerate(names):
        values = {agent: figures[name] for agent, figures in results.items() if name in figures}
        x, y = 16 + place % COLUMNS * PANEL_WIDTH, 24 + place // COLUMNS * height
        lines.append(f'<g transform="translate({x} {y})">{panel(name, values)}</g>')
    return "\n".join([*lines, "</svg>", ""])
