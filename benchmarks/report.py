"""Results as Markdown tables and as a chart."""

from collections.abc import Sequence
from pathlib import Path
from statistics import harmonic_mean, median

from .runner import Trials

_OURS, _PEER, _BOUND = "#1f77b4", "#9aa3ab", "#d9dde1"


def table(title: str, trials: Trials, ratios: Sequence[tuple[str, ...]] = ()) -> str:
    """Medians, and the first contender's speed over each other's, paired round by round."""
    first_name, first = next(iter(trials.items()))
    lines = [
        f"### {title}",
        "",
        f"| | Samples/s | {first_name} ÷ this (range) | Memory, MiB | First batch, s |",
        "| --- | ---: | ---: | ---: | ---: |",
    ]
    for name, results in trials.items():
        rate, memory, wait = (_median(results, key) for key in ("rate", "memory", "first_batch"))
        compared = "" if results is first else _ratio(first, results)
        lines.append(f"| {name} | {rate:,.0f} | {compared} | {memory:,.0f} | {wait:.2f} |")
    if ratios := [names for names in ratios if set(names) <= set(trials)]:
        lines.append("")
    for name, *others in ratios:
        theirs = others[0] if len(others) == 1 else f"predicted from {' and '.join(others)}"
        lines.append(
            f"- {name} ÷ {theirs}: {_ratio(trials[name], *map(trials.__getitem__, others))}"
        )
    if "waited" in first[0]:
        shares = [result["waited"] for result in first]
        spread = f"{min(shares):.1%} to {max(shares):.1%}"
        lines += ["", f"The loop waited {median(shares):.1%} of the time ({spread})."]
    return "\n".join(lines) + "\n"


def draw_chart(results: dict[str, Trials], path: Path) -> None:
    """A panel of bars for each workload that has more than two contenders, ours among them."""
    from matplotlib.figure import Figure

    panels = {t: r for t, r in results.items() if len(r) > 2 and "dali-adapters" in r}
    heights = [len(trials) + 2 for trials in panels.values()]
    figure = Figure(figsize=(8, 0.24 * sum(heights)), layout="constrained")
    axes = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    for axis, (title, trials) in zip(axes, panels.items(), strict=True):
        rates = {name: _median(rounds, "rate") for name, rounds in trials.items()}
        names = sorted(rates, key=rates.__getitem__)
        colours = [
            _OURS if name == "dali-adapters" else _BOUND if name.startswith("bound") else _PEER
            for name in names
        ]
        bars = axis.barh(names, [rates[name] for name in names], color=colours)
        axis.bar_label(bars, fmt="{:,.0f}", padding=3)
        axis.set_title(f"{title}: samples per second", loc="left", fontsize=10, weight="bold")
        axis.margins(x=0.15)
        axis.set_xticks([])
        axis.tick_params(length=0)
        axis.spines[:].set_visible(False)
    figure.savefig(path, dpi=100)


def _ratio(ours: list[dict[str, float]], *theirs: list[dict[str, float]]) -> str:
    rounds = zip(ours, *theirs, strict=True)
    ratios = [a["rate"] / harmonic_mean([b["rate"] for b in others]) for a, *others in rounds]
    return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def _median(results: list[dict[str, float]], key: str) -> float:
    return median(result[key] for result in results)
