"""Draws ratios as an SVG bar chart that suits a light page and a dark one."""

from html import escape

LEFT, TOP, ROW, UNIT, WIDTH = 330, 34, 22, 70, 800
INK, BAR = "#808890", "#2f81c7"


def draw(title: str, ratios: list[tuple[str, float]]) -> str:
    bottom = TOP + ROW * len(ratios)
    parts = [f'<text x="0" y="16" font-weight="bold">{escape(title)}</text>']
    for i, (label, ratio) in enumerate(ratios):
        y, length = TOP + ROW * i, round(UNIT * min(ratio, 6))
        parts.append(f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{escape(label)}</text>')
        parts.append(f'<rect x="{LEFT}" y="{y}" width="{length}" height="16" fill="{BAR}"/>')
        parts.append(f'<text x="{LEFT + length + 6}" y="{y + 13}">{ratio:.2f}</text>')
    parts.append(
        f'<path d="M{LEFT + UNIT} {TOP - 4}V{bottom}" stroke="{INK}" stroke-dasharray="3"/>'
    )
    parts.append(f'<text x="{LEFT + UNIT}" y="{bottom + 14}" text-anchor="middle">llama.cpp</text>')
    size = f'width="{WIDTH}" height="{bottom + 20}"'
    style = f'font-family="sans-serif" font-size="13" fill="{INK}"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>', *parts, "</svg>\n"]
    )
