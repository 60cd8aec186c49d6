"""The section `models.own_tokens` of the params, and the checkpoint's tokenizer."""

from asrlab.core.config import option
from asrlab.core.files import read_json
from asrlab.models.config import CheckpointConfig
from asrlab.models.heads import Head
from asrlab.nn.encoders.config import EncoderSection, default_encoder


class LetterTokenizer:
    """A token for each letter. Start, end and blank are three more, after the letters."""

    prompt_ids = ()

    def __init__(self, letters):
        self._letters = letters
        self.tokens = [*letters, "<s>", "</s>", "<pad>"]
        self.start_id, self.end_id, self.blank_id = range(len(letters), len(self.tokens))

    def __len__(self):
        return len(self.tokens)

    def split(self, text):
        return list(text)

    def unknown(self, text):
        return [letter for letter in text if letter not in self._letters]

    def encode(self, text):
        return [self._letters.index(letter) for letter in text if letter in self._letters]

    def decode(self, ids):
        return " ".join("".join(self.spell(self.tokens[i]) for i in ids).split())

    def spell(self, token):
        return token if len(token) == 1 else ""


class LetterHead(Head):
    def __init__(self, letters):
        self._tokenizer = LetterTokenizer(letters)

    def load_tokenizer(self, folder, unit):
        return self._tokenizer

    def special_tokens(self):
        return self._tokenizer


class Config(CheckpointConfig):
    source: str = option("letters", "the checkpoint: a Hugging Face id or a folder", is_path=True)
    encoder: EncoderSection = default_encoder(
        width=48, feed_forward=64, blocks=2, middle_block=None, dropout=0.0
    )
    letters: str = option("", "the vocabulary; the checkpoint fills it in")

    def head_specs(self):
        return (LetterHead(self.letters),)

    def resolved(self, folder):
        letters = read_json(folder / "config.json")["letters"]
        return super().resolved(folder).model_copy(update={"letters": letters})
