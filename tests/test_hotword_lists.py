"""Lists of hotwords as people write them, and the automaton of a long list."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrlab import AsrlabError
from asrlab.cli.arguments import read_hotwords
from asrlab.runtime.hotword_lists import split_phrases
from asrlab.search.fusion.spelling import build_hotwords, spelling_trie


def read(tmp_path, content):
    (tmp_path / "names.txt").write_bytes(content.encode())
    return read_hotwords(str(tmp_path / "names.txt"))


@pytest.mark.parametrize(
    "content",
    [
        "anna\nnew york\n",
        "anna, new york\n",
        "anna,\r\nnew york,\r\n",
        "anna;new york;;\n;;;\n",
        "anna\tnew york",
        '"anna", "new york"',
        "anna\u3001new york\uff0c",
    ],
)
def test_a_file_gives_what_the_flag_gives(tmp_path, content):
    assert read(tmp_path, content) == read_hotwords("anna, new york") == ["anna", "new york"]


def test_commas_and_quotes_that_belong_to_a_phrase(tmp_path):
    content = '"Washington, D.C."\n20,000 Leagues\n"Weird Al" Yankovic\n12" single, 7" single\n'
    wanted = [
        "Washington, D.C.",
        "20,000 Leagues",
        '"Weird Al" Yankovic',
        '12" single',
        '7" single',
    ]
    assert read(tmp_path, content) == wanted


@given(st.lists(st.text('ab ,;"', min_size=1).map(str.strip).filter(bool)), st.sampled_from(",;\t"))
def test_a_quoted_row_of_csv_is_read_back(phrases, delimiter):
    row = io.StringIO()
    csv.writer(row, delimiter=delimiter, quoting=csv.QUOTE_ALL, lineterminator="").writerow(phrases)
    assert split_phrases(row.getvalue()) == phrases


def test_weights_are_left_out_with_a_warning(tmp_path, caplog):
    assert read(tmp_path, 'anna\t2.5\nbob,10\n911, 112\n"Apollo, 11"') == [
        *("anna", "bob", "911", "112", "Apollo, 11")
    ]
    assert "'bob,10' is taken for a weight" in caplog.text


@pytest.mark.parametrize("content", ["a\n" * 10_001, "a," * 10_001, "a" * 101], ids=range(3))
def test_a_list_past_the_limits_is_refused(tmp_path, content):
    with pytest.raises(AsrlabError, match=r"names\.txt: hotwords: at most 10,000, of 100"):
        read(tmp_path, content)


def prefixes_by_node(trie):
    prefixes = [""]
    for node in range(len(trie.label)):
        prefixes += [
            prefixes[node] + chr(c) for c in trie.label[slice(*trie.first[node : node + 2])]
        ]
    return prefixes


@given(st.lists(st.text("ab\U0001f600", max_size=5)))
def test_a_trie_has_each_prefix_once(texts):
    spelling = spelling_trie(texts)
    prefixes = prefixes_by_node(spelling.trie)
    wanted = {text[:end] for text in ["", *texts] for end in range(6)}
    assert prefixes == sorted(wanted, key=lambda prefix: (len(prefix), prefix))
    assert [prefixes[node] for node in spelling.end_nodes] == texts
    assert spelling.depth.tolist() == [len(prefix) for prefix in prefixes]


@given(st.lists(st.lists(st.sampled_from(["a", "b", "ab"]), min_size=1, max_size=6).map(" ".join)))
def test_each_failure_link_is_the_longest_suffix(phrases):
    hotwords = build_hotwords(phrases, 1.0)
    prefixes = prefixes_by_node(hotwords.trie)
    for prefix, link in zip(prefixes[1:], hotwords.suffix[1:], strict=True):
        suffixes = [prefix[start:] for start in range(1, len(prefix) + 1)]
        assert prefixes[link] == next(suffix for suffix in suffixes if suffix in prefixes)


def test_an_empty_file_gets_a_warning(tmp_path, caplog):
    assert read(tmp_path, ",,\n") == []
    assert "names.txt: has no hotwords" in caplog.text
