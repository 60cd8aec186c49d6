"""From transcripts to the references and token ids of each head of a model."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few
from asrlab.core.files import read_lines
from asrlab.core.progress import progress
from asrlab.data.alignments import Alignment
from asrlab.data.examples import TEXT_HEAD, Example, References, Targets
from asrlab.data.manifest import Utterance, read_manifest
from asrlab.models.heads import Head
from asrlab.text.normalize import TextConfig, normalize
from asrlab.text.phones import PhoneConfig, Phonemizer
from asrlab.text.tokenizer import Tokenizer

MAX_SENTENCE_CHARACTERS = 1000


def _pronunciations(clip: Utterance, alignments: Mapping[str, Alignment] | None) -> Sequence[str]:
    """Return the pronunciations that alignment picked for a clip's words, if any."""
    alignment = alignments.get(clip.id) if alignments else None
    return alignment.pronunciations if alignment else ()


class Labeller:
    """Labels manifests and text files for a model's heads. `find_file` locates a named file."""

    def __init__(
        self,
        heads: Sequence[Head],
        tokenizers: Mapping[str, Tokenizer],
        text: TextConfig,
        phones: PhoneConfig,
        find_file: Callable[[str], Path],
    ) -> None:
        self.tokenizers = tokenizers
        self._spellers = {head.name: head.speller(text, phones, find_file) for head in heads}
        has_phones = any(isinstance(spell, Phonemizer) for spell in self._spellers.values())
        self.uses_variants = has_phones and phones.picks_variants  # those that alignment picked
        self._learns_written_text = heads[0].learns_written_text
        self.text_config = text
        self._find_file = find_file

    def label(self, text: str, pronunciations: Sequence[str] = ()) -> tuple[References, Targets]:
        """Return what each head should give for a normalised text, as text and as token ids.

        `pronunciations` are those that alignment picked for its words, in place of the main ones.
        """
        references = {}
        for head, spell in self._spellers.items():
            if isinstance(spell, Phonemizer):
                references[head] = spell(text, pronunciations)
            else:
                references[head] = spell(text)
        targets = {head: self.tokenizers[head].encode(references[head]) for head in references}
        return references, targets

    def read_examples(
        self, manifest: Path, alignments: Mapping[str, Alignment] | None = None
    ) -> list[Example]:
        """Return the labelled clips of a manifest, with the pronunciations of any `alignments`."""
        return self.label_set(manifest.stem, read_manifest(manifest), alignments)

    def label_set(
        self, name: str, clips: Sequence[Utterance], alignments: Mapping[str, Alignment] | None
    ) -> list[Example]:
        """Return labelled clips, and warn of unknown tokens in their set, `name`."""
        texts = [(clip.text, _pronunciations(clip, alignments)) for clip in clips]
        labels = self._label_all(name, texts)
        return [self._example(clip, *label) for clip, label in zip(clips, labels, strict=True)]

    def label_clip(self, clip: Utterance, alignments: Mapping[str, Alignment] | None) -> Example:
        """Return one labelled clip, with no message."""
        return self._example(clip, *self.label(clip.text, _pronunciations(clip, alignments)))

    def _example(self, clip: Utterance, references: References, targets: Targets) -> Example:
        """Return a labelled clip, with the targets of its written text if the model learns that."""
        if self._learns_written_text and clip.written:
            targets = targets | {TEXT_HEAD: self.tokenizers[TEXT_HEAD].encode(clip.written)}
        return Example(clip, references, targets)

    def read_sentences(self, name: str) -> list[Targets]:
        """Return the targets of a file of text without audio, which has a sentence on each line."""
        sentences = []
        for number, line in read_lines(self._find_file(name)):
            sentence = normalize(line, self.text_config)
            if len(sentence) > MAX_SENTENCE_CHARACTERS:
                raise AsrlabError(
                    f"{name}, line {number}: is over {MAX_SENTENCE_CHARACTERS} characters long; "
                    "put one sentence on each line"
                )
            if sentence:
                sentences.append(sentence)
        if not sentences:
            raise AsrlabError(f"{name}: has no sentences")
        labels = self._label_all(name, [(sentence, ()) for sentence in sentences])
        return [targets for _, targets in labels]

    def _label_all(
        self, source: str, texts: Sequence[tuple[str, Sequence[str]]]
    ) -> list[tuple[References, Targets]]:
        """Label texts with their pronunciations, and warn of tokens outside the text vocabulary."""
        tokenizer = self.tokenizers[TEXT_HEAD]
        labels = []
        token_counts: Counter[str] = Counter()
        with progress(f"tokenising {source}", len(texts)) as report:
            for text, pronunciations in texts:
                references, targets = self.label(text, pronunciations)
                labels.append((references, targets))
                token_counts.update(tokenizer.split(references[TEXT_HEAD]))
                report(len(labels))
        known = set(tokenizer.tokens) - {tokenizer.tokens[tokenizer.blank_id]}
        unknown = [token for token, _ in token_counts.most_common() if token not in known]
        if unknown:
            percent = 100 * sum(token_counts[token] for token in unknown) / token_counts.total()
            shown = first_few([repr(token) for token in unknown])
            log.warning("%.2f%% of %s tokens are not in the vocabulary: %s", percent, source, shown)
        return labels
