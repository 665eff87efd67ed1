"""The samples as Markdown, and Habilis against its targets."""

from statistics import median

Samples = dict[str, dict[str, list[float]]]
COLUMNS = {
    "W1 wall": "Cold start, ms",
    "W1 MB": "Cold memory, MB",
    "W2 ms": "Step with 4 tools, CPU ms",
    "W2 wall": "Step with 4 tools, wall ms",
    "W3 ms": "Step with 100 tools, CPU ms",
    "W4 first": "Steps 1-10, CPU ms",
    "W4 last": "Steps 91-100, CPU ms",
    "W5 runs/s": "Runs a second, 200 at once",
    "W5 MB": "Memory with 200 at once, MB",
    "W6 us": "Delta in a burst, CPU µs",
    "W6 paced": "Delta 1 ms apart, CPU µs",
    "W7 MB": "Install, MB",
    "W7 pkgs": "Packages",
}
TIMES_BETTER = {"W1 wall": 3.5, "W2 ms": 4, "W3 ms": 10, "W5 runs/s": 4, "W6 us": 2, "W6 paced": 2}
MAX_GROWTH = 1.3
NOT_FRAMEWORKS = "habilis", "openai"


def markdown(head: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def figures(samples: Samples) -> str:
    def cell(values: list[float] | None) -> str:
        return "-" if not values else format(m := median(values), ".3g" if m < 100 else ".0f")

    rows = [[spec, *(cell(row.get(key)) for key in COLUMNS)] for spec, row in samples.items()]
    note = "A step is one model request. `openai` is a hand loop on the bare SDK."
    return f"{markdown(['Driver', *COLUMNS.values()], rows)}\n\n{note}"


def api_of(spec: str) -> set[str]:
    return {"responses", "messages"} & {*spec.split("+")}


def lead(samples: Samples, spec: str, key: str) -> tuple[str, bool]:
    """How many times better it is than the best framework on the same API."""
    power = -1 if key == "W5 runs/s" else 1
    leads = [
        ((median(row[key]) / median(samples[spec][key])) ** power, name)
        for peer, row in samples.items()
        if (name := peer.split("+")[0]) not in NOT_FRAMEWORKS
        and api_of(peer) == api_of(spec)
        and key in row
    ]
    if not leads:
        return "-", True
    ratio, name = min(leads)
    return f"{ratio:.2f}x {name}", ratio >= TIMES_BETTER[key]


def growth(row: dict[str, list[float]]) -> tuple[str, bool]:
    if "W4 last" not in row:
        return "-", True
    ratio = median(row["W4 last"]) / median(row["W4 first"])
    return f"{ratio:.2f}x", ratio <= MAX_GROWTH


def against_targets(samples: Samples) -> tuple[str, bool]:
    cells = {
        spec: [*(lead(samples, spec, key) for key in TIMES_BETTER), growth(row)]
        for spec, row in samples.items()
        if spec.startswith("habilis")
    }
    head = ["Times better than the best framework", *(COLUMNS[key] for key in TIMES_BETTER)]
    rows = [["Target", *(f"{n}x" for n in TIMES_BETTER.values()), f"at most {MAX_GROWTH}x"]]
    for spec, row in cells.items():
        rows.append([spec, *(text if met else f"{text} **missed**" for text, met in row)])
    met = all(met for row in cells.values() for _, met in row)
    return markdown([*head, "Last steps over first"], rows), met
