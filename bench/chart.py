"""Draws the comparison as an SVG bar chart."""

from measure import Cost

NAMES = {"fanfold": "fanfold", "duckdb": "DuckDB", "polars": "Polars", "copy": "bare COPY"}
ROW, LEFT, LONGEST, WIDTH = 22, 100, 380, 640


def chart(results: dict[str, dict[str, Cost]]) -> str:
    parts, y = [], 6
    for job, costs in results.items():
        y += ROW
        parts.append(f'<text x="10" y="{y}" font-weight="bold">{job}</text>')
        slowest = max(cost.seconds for cost in costs.values())
        for tool in (tool for tool in NAMES if tool in costs):
            y += ROW
            cost = costs[tool]
            length, colour = round(LONGEST * cost.seconds / slowest), "#1f6feb" if tool == "fanfold" else "#9aa4af"
            label = f"{cost.seconds:.2f} s" if tool == "copy" else cost
            parts.append(f'<text x="{LEFT - 8}" y="{y}" text-anchor="end">{NAMES[tool]}</text>')
            parts.append(f'<rect x="{LEFT}" y="{y - 13}" width="{length}" height="16" fill="{colour}"/>')
            parts.append(f'<text x="{LEFT + length + 8}" y="{y}">{label}</text>')
        y += 10
    size = f'width="{WIDTH}" height="{y + 6}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([start, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>", ""])
