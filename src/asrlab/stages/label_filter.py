"""Dropping doubtful labels, since a model learns its teacher's mistakes too."""

from asrlab.data.labels import Label
from asrlab.data.mixing import LabelConfig
from asrlab.scoring.errors import character_errors
from asrlab.text.normalize import TextConfig, normalize


def reason_to_drop(label: Label, config: LabelConfig, text: TextConfig) -> str:
    """Say why a label is not trained on; "" if it is. The cause comes before any colon."""
    words = normalize(label.text, text)
    if not words:
        return "the model found no words"
    if label.confidence is not None and label.confidence < config.min_confidence:
        return f"below labels.min_confidence: {label.confidence:.2f}"
    if label.second_text is not None:
        errors = character_errors([(words, normalize(label.second_text, text))])
        agreement = max(0.0, 1 - errors.rate / 100)
        if agreement < config.min_agreement:
            return f"below labels.min_agreement: {agreement:.2f}"
    if any(character.isdecimal() for character in words):
        return "the label has digits, which text.numbers would spell out"
    return ""
