"""Model cards: their sources, figures and lineage, and that users' text stays text."""

import json
import re
import shutil
import tarfile
from itertools import pairwise
from pathlib import Path

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_json, write_json, write_jsonl
from asrlab.project.cards import add_run_scores, update_card
from asrlab.runtime.bundle import BundleConfig, read_bundle
from asrlab.runtime.card import describe_model, read_card, write_card, write_export_card
from asrlab.runtime.card_facts import Card, Figure, Source
from asrlab.runtime.card_text import render_card
from asrlab.runtime.model_card import read_languages, read_licence
from asrlab.stages import paths
from asrlab.stages.card_sources import card_params, list_sources
from asrlab.stages.params import parse_params
from asrlab.stages.spec import ScanContext
from helpers import write_an4
from released.observe import command

RELEASED_FILES = Path(__file__).parent / "released/v1/files.tar.xz"
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(RELEASED_FILES) as archive:
        wanted = ("project/", "corpus/", "exports-int8/jasper/")
        members = [member for member in archive if member.name.startswith(wanted)]
        archive.extractall(folder, members, filter="data")
    return folder


@pytest.fixture
def project(released, tmp_path, monkeypatch):
    """A finished project, as the working folder. `../shipped` has the card of an export."""
    shutil.copytree(released / "project", tmp_path / "project")
    monkeypatch.chdir(tmp_path / "project")
    write_export_card(tmp_path / "shipped", read_bundle(paths.BUNDLE), "onnx", int8=True)
    return tmp_path / "project"


def split_card(text):
    """Return a card's front matter, and the rows of its tables as a Markdown reader shows them."""
    front_matter, body = re.fullmatch(r"---\n(.*?)\n---\n(.*)", text, re.DOTALL).groups()
    rows = []
    tokens = MARKDOWN.parse(body)
    for before, token in pairwise(tokens):
        if token.type == "tr_open":
            rows.append([])
        if token.type == "inline":
            assert {child.type for child in token.children} <= {"text", "code_inline"}
        if before.type in ("td_open", "th_open"):
            rows[-1].append("".join(child.content for child in token.children))
    return yaml.safe_load(front_matter), rows


def test_an_export_of_a_scored_run_gets_every_figure_of_the_run(project):
    add_run_scores(paths.BUNDLE, Path("../shipped"))
    _, rows = split_card(Path("../shipped/README.md").read_text())
    scores = read_json(paths.SCORES)
    assert len(rows) == 1 + 4
    for set_name, _, decoder, form, wer, *_ in rows[1:]:
        assert form == "bundle"
        assert float(wer.split()[0]) == scores[set_name][decoder]["wer"]


@pytest.mark.parametrize("changed", ["results/model/lm.arpa", "results/scores.json"])
def test_an_export_gets_no_scores_that_are_not_its_bundles(project, changed, caplog):
    with Path(changed).open("a") as file:
        file.write("\n")
    add_run_scores(paths.BUNDLE, Path("../shipped"))
    assert read_card(Path("../shipped")).figures == []
    assert "has not scored this bundle" in caplog.text


def test_scores_from_before_the_last_decoding_are_left_out(project):
    stamp = read_json(Path(".stamps/decode@test-beam.json"))
    stamp["outs"] = dict.fromkeys(stamp["outs"], "of newer hypotheses")
    write_json(Path(".stamps/decode@test-beam.json"), stamp)
    add_run_scores(paths.BUNDLE, Path("../shipped"))
    assert read_card(Path("../shipped")).figures == []


def test_an_evaluation_and_a_licence_go_onto_a_released_export(released, tmp_path):
    export = shutil.copytree(released / "exports-int8/jasper", tmp_path / "export")
    out = tmp_path / "my clips"
    printed = json.loads(command("evaluate", export, released / "corpus", "--out", out, "--json"))
    for _ in range(2):  # the second time replaces the figure
        command("card", export, "--scores", out, "--licence", "mit")
    front_matter, (_, row) = split_card((export / "README.md").read_text())
    low, high = printed["wer_interval"]
    wer = f"{printed['wer']:.2f} ({low:.2f} to {high:.2f})"
    assert row[:5] == ["my clips", str(printed["utterances"]), "beam", "onnx int8", wer]
    assert front_matter["license"] == "mit"
    assert str(tmp_path) not in (export / "card.json").read_text()


def test_mistakes_are_refused_and_change_nothing(project):
    shipped = Path("../shipped")
    before = (shipped / "README.md").read_text()
    with pytest.raises(AsrlabError, match="Copy it out of results/"):
        update_card(paths.BUNDLE, None, "mit")
    with pytest.raises(AsrlabError, match=r"data has no scores\.json"):
        update_card(shipped, Path("data"), "mit")
    with pytest.raises(AsrlabError, match="not a model bundle"):
        update_card(Path("data"), None, "mit")
    for damaged in ({"dev": 1}, {"dev": {"beam": {"wer": "low"}}}):
        write_json(paths.SCORES, damaged)
        with pytest.raises(AsrlabError, match=r"scores\.json: "):
            update_card(shipped, Path("results"), "mit")
    assert (shipped / "README.md").read_text() == before

    own = shutil.copytree(paths.BUNDLE, Path("../own"))
    (own / "README.md").write_text("My notes")
    with pytest.raises(AsrlabError, match="is not asrlab's"):
        update_card(own, None, "mit")
    write_json(shipped / "card.json", {"format_version": 2})
    with pytest.raises(AsrlabError, match="upgrade"):
        update_card(shipped, None, None)


def test_the_sources_have_licences_and_no_name_of_a_file(project, tmp_path):
    write_an4(tmp_path / "secret-an4")
    earlier = [Source(use="Training audio", name="Old speech", licence="CC-BY-NC-4.0")]
    write_card(tmp_path / "secret-bundle", Card(licence="mit", sources=earlier))
    mixed = {"corpus_dir": str(tmp_path / "secret-an4"), "weight": 0.5}
    values = {
        "corpus": "librispeech",
        "mix": [mixed | {"label_from": "openai/whisper-base"}],
        "init_from": str(tmp_path / "secret-bundle"),
        "lm": {"text_files": ["secret.txt"]},
    }
    clip = {"id": "a", "audio_filepath": "a.wav", "text": "a", "speaker": "", "duration": 900}
    clips = [clip | {"speaker": "x"}, clip | {"speaker": "y"}, clip | {"corpus": "mix1"}]
    write_jsonl(paths.manifest("train"), clips)
    fetched = {"id": "some/encoder", "digest": "0", "licence": "apache-2.0"}
    write_json(paths.PRETRAINED / "source.json", fetched)

    derived = card_params(ScanContext(parse_params(values), project, Path, str))
    sources = list_sources(derived["card"], read_bundle(paths.BUNDLE))
    assert "secret" not in json.dumps(derived)
    assert [(source.use, source.licence) for source in sources] == [
        ("Training audio", "CC-BY-4.0"),
        ("Training audio", "CMU's BSD-style terms, in the corpus's LICENSE"),
        ("Starting weights", "apache-2.0"),
        ("Language model", None),
        ("Starting weights", "mit"),
        ("In an earlier bundle: training audio", "CC-BY-NC-4.0"),
    ]
    assert sources[0].detail == "2 clips, 0.50 hours, 2 speakers"
    assert sources[1].detail.endswith("weight 0.5, model-labelled by openai/whisper-base")


def test_the_lineage_names_checkpoints_and_changed_keys_but_no_value(tmp_path):
    lineage = [
        {"pretrained": {"id": "some/encoder", "commit": "abc123", "digest": "0"}},
        {"fine_tuned_from": "def456"},
        {"continued_at_step": 7, "changed": {"augment.noise_file": ["/secret/a", "/secret/b"]}},
        {"checkpoint_at_step": 9},
    ]
    write_card(tmp_path, describe_model(BundleConfig(lineage=lineage, language="pt-BR")))
    text = (tmp_path / "README.md").read_text()
    steps = r"1\. .*some/encoder.*abc123.\n2\. .*def456.\n3\. .*7.*noise_file.\n4\. .*step 9"
    assert re.search(steps, text)
    assert "secret" not in text
    assert split_card(text)[0]["base_model"] == "some/encoder"
    assert read_languages(tmp_path) == ["pt"]


@pytest.mark.parametrize(
    ("front_matter", "licence"),
    [
        ("license: apache-2.0", "apache-2.0"),
        ("license: other\nlicense_name: research-only", "research-only"),
        ("license: [mit, cc-by-4.0]", "mit, cc-by-4.0"),
        ("license: {a: 1}", None),
        ("- no mapping", None),
    ],
)
def test_a_public_models_licence_is_read_from_its_card(tmp_path, front_matter, licence):
    (tmp_path / "README.md").write_text(f"---\n{front_matter}\n---\n")
    assert read_licence(tmp_path) == licence


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.text("ab1_*`[]()<>!|\\&#;:/~-\n\"' é", min_size=1).filter(str.strip))
@example("<script>alert(1)</script> ![x](x.png) &amp; _a_ __b__ a_b\n---\nlicense: mit")
def test_users_text_stays_text(text):
    source = Source(use=text, name=text, detail=text, licence=text)
    figure = Figure(set=text, wer_interval=[0.0, 1.0])
    card = Card(family=text, licence=text, lineage=[f"From {text}"], sources=[source])
    front_matter, rows = split_card(render_card(card.model_copy(update={"figures": [figure]})))
    one_line = " ".join(text.split())
    assert front_matter == {"pipeline_tag": "automatic-speech-recognition", "license": text}
    assert (len(rows), rows[1][0], rows[3]) == (4, one_line, [one_line] * 4)
