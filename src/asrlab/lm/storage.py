"""Saving a language model in both of its forms: the ARPA file, and the memory-mapped one."""

from pathlib import Path

from asrlab.core.progress import progress
from asrlab.lm.arpa import Arpa, Ngrams, write_arpa, write_arpa_blocks
from asrlab.lm.formatting import all_as_written
from asrlab.lm.mapped import write_mapped
from asrlab.lm.model import LanguageModel, build_language_model
from asrlab.lm.sorted_model import SortedModel


def save_estimated(model: SortedModel, arpa_path: Path, mapped_path: Path) -> None:
    """Write both forms of an estimated model, with little memory beyond the model's own."""
    sections = [model.blocks(order) for order in range(1, len(model.orders) + 1)]
    write_arpa_blocks(arpa_path, model.words, model.counts, sections)
    with progress("writing the language model's memory-mapped form", None):
        write_mapped(mapped_path, model, arpa_path)


def index_as_written(arpa: Arpa) -> LanguageModel:
    """Index an imported model, with its scores rounded as writing its ARPA file rounds them."""
    orders = [
        Ngrams(ngrams.words, all_as_written(ngrams.log_probs), all_as_written(ngrams.backoffs))
        for ngrams in arpa.orders
    ]
    return build_language_model(Arpa(arpa.words, orders))


def save_imported(arpa: Arpa, lm: LanguageModel, arpa_path: Path, mapped_path: Path) -> None:
    """Write both forms of an imported model. `lm` is what `index_as_written` made of `arpa`."""
    write_arpa(arpa_path, arpa)
    write_mapped(mapped_path, lm, arpa_path)
