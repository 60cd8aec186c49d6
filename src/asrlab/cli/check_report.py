"""What `asrlab check` found, as lines of text."""

from collections.abc import Iterator
from typing import Any

from asrlab.core.errors import first_few

_SPARE_SHOWN = 10


def format_report(report: dict[str, Any]) -> Iterator[str]:
    yield f"corpus: {report['corpus']}"
    for name, figures in {"all": report, **report["sets"]}.items():
        unknown = figures.get("unknown_tokens")
        yield (
            f"{name:<12}{figures['utterances']:>9,} clips{figures['hours']:>9.2f} hours"
            f"{figures['speakers'] or 'unknown':>9} speakers"
            + ("" if unknown is None else f"{unknown:>7.2f}% unknown tokens")
        )
    yield "sample rates: " + ", ".join(f"{r} Hz ({n:,})" for r, n in report["sample_rates"].items())
    yield "seconds: " + ", ".join(f"{name} {value}" for name, value in report["seconds"].items())
    rare = [f"{character!r} ({count})" for character, count in report["rare_characters"].items()]
    yield f"rare characters in training: {first_few(rare, 30) or 'none'}"
    spare = [item for item in report["rejected"] if item["spare"]]
    groups = {
        "faulty, and left out": [item for item in report["rejected"] if not item["spare"]],
        "left out by a rule": spare,
        "doubtful, but scored": report["doubtful"],
    }
    for title, items in groups.items():
        yield f"{title}: {len(items):,}"
        shown = items[:_SPARE_SHOWN] if items is spare else items
        for item in shown:
            where = f" ({item['split']})" if item["split"] else ""
            line = f"  {item['id']}{where}: {item['reason']}"
            yield "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
        if len(shown) < len(items):
            yield "  --json lists the rest"
    yield from report["advice"]
    yield (
        f"The pipeline would stop: {report['problem']}" if report["problem"] else "Ready to train."
    )
