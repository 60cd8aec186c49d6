"""Each released setting of the text normaliser still gives the text that it gave on release.

A bundle stores only its `TextConfig`, so a change to these outputs would change how released
models are scored and aligned. Never edit a case in `normalize_pinned.json`. Give a new rule a new
key, whose absence means the old behaviour, and add cases for it.
"""

import json
import typing
from pathlib import Path

import pytest

from asrlab.text.normalize import TextConfig, as_stored, normalize

PINNED = json.loads(Path(__file__).with_name("normalize_pinned.json").read_text("utf-8"))


@pytest.mark.parametrize(
    "case", PINNED["cases"], ids=lambda case: "-".join(map(str, case["settings"].values()))
)
def test_stored_settings_give_the_released_text(case):
    config = TextConfig(**as_stored(case["settings"]))
    assert [normalize(text, config) for text in PINNED["texts"]] == case["normalized"]


@pytest.mark.parametrize("key", TextConfig.model_fields)
def test_every_choice_of_every_setting_is_pinned(key):
    stored = [as_stored(case["settings"]) for case in PINNED["cases"]]
    pinned = {settings[key] for settings in stored if key in settings}
    annotation = TextConfig.model_fields[key].annotation
    if typing.get_origin(annotation) is typing.Literal:
        assert pinned == set(typing.get_args(annotation))
    else:
        assert pinned - {TextConfig.model_fields[key].default}
