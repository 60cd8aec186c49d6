"""The encoder registry, through the encoder that the manual tells its reader to add."""

import re
import sys
from pathlib import Path

import pytest
import torch

import asrlab.nn.encoders
from asrlab import AsrlabError
from asrlab.core import registry
from asrlab.core.config import merge
from asrlab.models.base import build_model
from asrlab.models.config import family_config
from forms import FORMS, SIZES, configure, random_batch

MANUAL = Path(__file__).parents[1] / "docs" / "models.md"
KIND = "tiny_conv"
FORMS_WITH_ENCODER = [form for form in FORMS if hasattr(configure(form), "encoder")]


@pytest.fixture
def added_encoder(tmp_path, monkeypatch):
    """Put the manual's two files in a folder that the registry searches."""
    section = MANUAL.read_text().split("## Adding an encoder")[1]
    config, model = re.findall(r"```python\n(.*?)```", section, re.DOTALL)[:2]
    (tmp_path / KIND).mkdir()
    for name, source in {"__init__.py": "", "config.py": config, "model.py": model}.items():
        (tmp_path / KIND / name).write_text(source)
    folders = [*asrlab.nn.encoders.__path__, str(tmp_path)]
    monkeypatch.setattr(asrlab.nn.encoders, "__path__", folders)
    yield
    for name in [name for name in sys.modules if name.startswith(f"asrlab.nn.encoders.{KIND}")]:
        del sys.modules[name]


def train_with_kind(form, kind):
    """Change only `kind` in a form's settings, and require that three steps train the encoder."""
    family = form.split("-")[0]
    written_out = configure(form, {"encoder": {"dropout": 0.0}}).model_dump()
    config = family_config(family, merge(written_out, {"encoder": {"kind": kind}}))
    assert family_config(family, config.model_dump()) == config
    model = build_model(family, config, 40, SIZES)
    assert type(model.encoder).__module__ == f"asrlab.nn.encoders.{kind}.model"

    batch = random_batch([1, 61, 90], config.heads())
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    losses = []
    for _ in range(3):
        optimizer.zero_grad()
        losses.append(model(batch).total)
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0]
    assert all(weight.grad.any() for weight in model.encoder.parameters())
    return model, batch


@pytest.mark.parametrize(
    "form", ["conformer_ctc-phones", "conformer_ctc-blocks", "transducer-causal", "chunk_conformer"]
)
def test_changing_kind_alone_trains_a_zipformer_under_every_head(form):
    train_with_kind(form, "zipformer")


@pytest.mark.parametrize("form", FORMS_WITH_ENCODER)
def test_changing_kind_alone_trains_an_added_encoder_under_every_head(form, added_encoder):
    model, batch = train_with_kind(form, KIND)
    encoded = model.eval().encode(batch.features, batch.lengths)
    assert encoded.lengths.tolist() == [1, 31, 45]


def test_an_added_encoder_inherits_the_familys_defaults_and_has_keys_of_its_own(added_encoder):
    config = family_config("chunk_conformer", {"encoder": {"kind": KIND, "conv_frames": 7}})
    assert config.encoder.model_dump() == {
        "kind": KIND,
        "width": 96,
        "causal": True,
        "dropout": 0.0,
        "middle_weight": 0.3,
        "conv_frames": 7,
    }
    with pytest.raises(AsrlabError, match="tiny_conv encoder has no streaming form"):
        config.stream_chunk()
    switched_back = merge(config.model_dump(), {"encoder": {"kind": "conformer"}})
    assert family_config("chunk_conformer", switched_back) == family_config("chunk_conformer", {})


def test_settings_that_name_no_kind_are_a_conformers():
    encoder = family_config("u2", {"encoder": {"kernel": 9}}).encoder
    assert type(encoder) is registry.load("nn.encoders", "conformer").Config
    assert (encoder.kind, encoder.kernel, encoder.causal) == ("conformer", 9, True)


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"kind": "conformr"}, r"^models.u2.encoder.kind: 'conformr' is not valid; .*conformer.*$"),
        ({"kind": [1]}, r"^models.u2.encoder.kind: \[1\] is not valid; .*string$"),
        ({"widht": 8}, "did you mean 'models.u2.encoder.width'"),
        ({"heads": 5}, r"^models.u2.encoder: width \(96\) must be a multiple of heads"),
        ({"conv_norm": "group"}, "^models.u2.encoder.conv_norm: 'group' is not valid; .*layer"),
        ({"kind": KIND, "conv_frames": 0}, "^models.u2.encoder.conv_frames: 0 is not valid"),
        ({"kind": KIND, "causal": False}, "needs encoder.causal"),
        (3, "^models.u2.encoder: 3 is not valid; it should be a section"),
    ],
)
def test_a_mistake_in_the_encoder_section_is_named(section, message, added_encoder):
    with pytest.raises(AsrlabError, match=message):
        family_config("u2", {"encoder": section})
