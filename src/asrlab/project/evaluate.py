"""`asrlab evaluate`: any model's error rates on any corpus, with no pipeline run."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few, suggest
from asrlab.data.assembly import Assembly
from asrlab.data.manifest import SPLITS, Rejected, Utterance
from asrlab.data.subsets import standard_set
from asrlab.project.corpus import NamedCorpus
from asrlab.project.normalizers import Normalizer
from asrlab.project.scored_corpus import all_clips, assemble_for_scoring
from asrlab.runtime.decode_set import decode_set
from asrlab.runtime.engine import Engine
from asrlab.scoring.evaluation import ALL_CLIPS, MADE_BY, Evaluation, Reference, evaluate_texts
from asrlab.search.config import DecodingConfig
from asrlab.text.coverage import warn_of_missing_characters
from asrlab.text.normalize import AS_WRITTEN, normalize
from asrlab.text.vocab import Vocabulary


class ScoredClips(NamedTuple):
    """The clips to score, with their texts as written, and those that cannot be scored."""

    clips: list[Utterance]
    left_out: list[Rejected]


def choose_clips(corpus: NamedCorpus, set_name: str | None) -> ScoredClips:
    """Check the clips of a corpus: all of them, or those of one subset or set."""
    items = list(corpus.read())
    threads = corpus.machine.thread_count()
    if set_name is None or set_name == ALL_CLIPS:
        assembly = assemble_for_scoring(corpus.root, items, threads)
    else:
        assembly = _assemble_set(corpus, items, set_name)
    clips = all_clips(assembly)
    faulty = [record for record in assembly.rejected if not record.spare]
    if not clips:
        cause = f"; the first fault is {faulty[0].id}: {faulty[0].reason}" if faulty else ""
        raise AsrlabError(f"{corpus.path}: has no clip to score{cause}")
    _warn_of(faulty, "faulty clips are left out")
    _warn_of(assembly.doubtful, "doubtful clips are scored all the same")
    if set_name is None:
        _warn_of_training_clips(corpus, items, clips)
    return ScoredClips(clips, assembly.rejected)


def _warn_of_training_clips(
    corpus: NamedCorpus, items: Sequence[Utterance | Rejected], clips: Sequence[Utterance]
) -> None:
    """Warn if the whole corpus is scored, though the project or its subsets train on a part."""
    training_clips = sum(clip.split == "train" for clip in clips)
    # The pipeline also trains on clips that are in no subset.
    training_subsets = {None, *corpus.params.sets.train}
    has_more = any(item.split in training_subsets for item in items if isinstance(item, Utterance))
    if (corpus.is_the_projects or corpus.mix_name) and (training_clips or has_more):
        log.warning(
            "this project trains on this corpus, so its training clips are scored too; "
            "--set test leaves them out"
        )
    elif 0 < training_clips < len(clips):
        log.warning("%d clips are training data; --set test leaves them out", training_clips)


def _assemble_set(
    corpus: NamedCorpus, items: Sequence[Utterance | Rejected], set_name: str
) -> Assembly:
    """Check the subsets that have this name or are named after it, or else the pipeline's set."""
    pipeline_sets = ["train", *corpus.params.sets.scored] if corpus.is_the_projects else SPLITS
    members = [item for item in items if set_name in (item.split, standard_set(item.split))]
    is_the_projects_set = corpus.is_the_projects and set_name in pipeline_sets
    if members and not is_the_projects_set:
        return assemble_for_scoring(corpus.root, members, corpus.machine.thread_count())
    if set_name not in pipeline_sets:
        names = sorted({*pipeline_sets, *(item.split for item in items if item.split)})
        raise AsrlabError(f"--set: the corpus has no '{set_name}'; {suggest(set_name, names)}")
    whole = corpus.assemble(items, AS_WRITTEN)
    if not whole.sets[set_name]:
        raise AsrlabError(f"--set {set_name}: {whole.problem or 'it has no usable clip'}")
    if not corpus.is_the_projects and set_name != "train":
        log.warning(
            "the corpus has no %s set, so one is held out anew, and it may hold clips that the "
            "model trained on. For a model's own set, run this in its project, on its corpus_dir.",
            set_name,
        )
    return Assembly(
        sets={set_name: whole.sets[set_name]},
        rejected=[record for record in whole.rejected if record.split == set_name],
        doubtful=[record for record in whole.doubtful if record.split == set_name],
    )


def _warn_of(records: Sequence[Rejected], what: str) -> None:
    if records:
        examples = first_few([f"{record.id} ({record.reason})" for record in records], limit=3)
        log.warning("%d %s: %s", len(records), what, examples)


def evaluate_model(
    engine: Engine,
    corpus: NamedCorpus,
    clips: Sequence[Utterance],
    normalizer: Normalizer,
    options: Mapping[str, Any],
) -> Evaluation:
    """Decode `clips` and score them. `options` are the command's, to record with the result."""
    acoustic = engine.acoustic
    if isinstance(acoustic.vocab, Vocabulary) and acoustic.vocab.unit == "char":
        texts = (normalize(clip.text, acoustic.config.text) for clip in clips)
        warn_of_missing_characters(texts, acoustic.vocab.tokens, "the model")
    rows = decode_set(engine, corpus.root, clips, DecodingConfig(), corpus.path.absolute().name)
    references = [
        Reference(
            id=clip.id,
            text=clip.text,
            set=clip.split or ALL_CLIPS,
            speaker=clip.speaker,
            duration=clip.duration,
            audio_digest=clip.audio_digest,
        )
        for clip in clips
    ]
    params = {MADE_BY: "evaluate", **options, "decoders": [engine.name], **normalizer.params}
    params["language"] = acoustic.config.language
    for note in acoustic.config.lineage if acoustic.is_public else ():
        params["commit"] = note["pretrained"]["commit"]
    hypotheses = {row["id"]: row["text"] for row in rows}
    return evaluate_texts(references, hypotheses, normalizer.apply, params)
