"""What `asrlab check` found, as lines of text. A `report` is the JSON that `--json` prints."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from asrlab.core.errors import first_few

_RARE_CHARACTERS_SHOWN = 30
_RULE_REJECTIONS_SHOWN = 10
_SUSPECTS_SHOWN = 20


def format_report(report: Mapping[str, Any]) -> Iterator[str]:
    """Yield the corpus's figures, its rejected and doubtful clips, advice and the verdict."""
    yield f"corpus: {report['corpus']}"
    yield _format_set("all", report)
    for name, figures in report["sets"].items():
        yield _format_set(name, figures)

    rates = [f"{rate} Hz ({count:,})" for rate, count in report["sample_rates"].items()]
    yield "sample rates: " + ", ".join(rates)
    yield "seconds: " + ", ".join(f"{name} {value}" for name, value in report["seconds"].items())
    rare = [f"{character!r} ({count})" for character, count in report["rare_characters"].items()]
    yield f"rare characters in training: {first_few(rare, _RARE_CHARACTERS_SHOWN) or 'none'}"

    # The stored key `spare` marks a sound clip that a rule leaves out, such as an unused subset.
    faulty = [clip for clip in report["rejected"] if not clip["spare"]]
    left_out_by_rule = [clip for clip in report["rejected"] if clip["spare"]]
    yield from _format_clips("faulty, and left out", faulty)
    yield from _format_clips("left out by a rule", left_out_by_rule, _RULE_REJECTIONS_SHOWN)
    yield from _format_clips("doubtful, but scored", report["doubtful"])
    if "suspects" in report:
        yield from _format_suspects(report["suspects"])

    yield from report["advice"]
    if report["problem"]:
        yield f"The pipeline would stop: {report['problem']}"
    else:
        yield "Ready to train." if report["sets"]["train"]["utterances"] else "Ready to score."


def _format_set(name: str, figures: Mapping[str, Any]) -> str:
    """Return one set's line: its clips, hours, speakers and share of unknown tokens."""
    line = (
        f"{name:<12}{figures['utterances']:>9,} clips{figures['hours']:>9.2f} hours"
        f"{figures['speakers'] or 'unknown':>9} speakers"
    )
    if figures.get("unknown_tokens") is not None:
        line += f"{figures['unknown_tokens']:>7.2f}% unknown tokens"
    return line


def _format_clips(
    title: str, clips: Sequence[Mapping[str, Any]], limit: int | None = None
) -> Iterator[str]:
    """Yield a title with the count of `clips`, then the id and reason of the first `limit`."""
    yield f"{title}: {len(clips):,}"
    shown = clips[:limit]
    for clip in shown:
        split = f" ({clip['split']})" if clip["split"] else ""
        yield _on_one_line(f"  {clip['id']}{split}: {clip['reason']}")
    if len(shown) < len(clips):
        yield "  --json lists the rest"


def _format_suspects(suspects: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Yield the first suspects, each with its transcript and what the model heard."""
    yield f"not as the model heard them, likeliest wrong first: {len(suspects):,}"
    for suspect in suspects[:_SUSPECTS_SHOWN]:
        place = f"{suspect['id']} ({suspect['audio_filepath']})"
        yield _on_one_line(f"  {place}: score {suspect['score']:g}")
        yield f"    text:  {suspect['text']}"
        yield f"    heard: {suspect['heard']}"
    if len(suspects) > _SUSPECTS_SHOWN:
        yield "  --json lists the rest"


def _on_one_line(text: str) -> str:
    """Escape the line feeds in a file's name. The command escapes other control characters."""
    return text.replace("\n", r"\n")
