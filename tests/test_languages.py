"""Case, numbers, invisible marks and scripts without spaces, in normalising and in counting."""

import json
import random
import re
import sys
import unicodedata
from pathlib import Path
from types import SimpleNamespace

import jiwer
import pytest
from num2words import num2words

from asrlab import AsrlabError
from asrlab.lm.arpa import read_arpa
from asrlab.lm.matching import match_spelling
from asrlab.project.normalizers import choose_normalizer
from asrlab.runtime.bundle import BundleConfig, parse_bundle_config
from asrlab.scoring.comparison import _require_same_rules
from asrlab.scoring.errors import score
from asrlab.stages.params import parse_params, with_language_applied
from asrlab.text.lexicon_file import read_lexicon
from asrlab.text.normalize import AS_WRITTEN, TextConfig, normalize
from asrlab.text.number_words import number_languages
from asrlab.text.phones import Phonemizer
from asrlab.text.scripts import join_phrases, join_written, split_counted
from asrlab.text.written import written_form


def figures(reference, hypothesis, language=None):
    apply = choose_normalizer("default", language).apply
    return score({"u": apply(reference)}, {"u": apply(hypothesis)})


# Characters


@pytest.mark.parametrize(
    ("language", "reference", "hypothesis"),
    [
        ("tr", "IRMAK İzmir'de", "ırmak izmir'de"),
        ("az-Latn", "QIZ İKİ", "qız iki"),
        (None, "İzmir", "izmir"),
        ("tr", "İzmir", "i\u0307zmir"),  # as a model trained under the first rules writes it
        (None, "ทำ ค่ำ ຄຳ", "ท\u0e4d\u0e32 ค่\u0e4d\u0e32 ຄ\u0ecd\u0eb2"),  # likewise
        (None, "ค่ำ", "ค\u0e4d\u0e48\u0e32"),
        (None, "ええ、コーヒーを ください。", "ええ ｺｰﾋｰをください"),
        (None, "ฉัน ชอบ กาแฟ", "ฉันชอบกาแฟ"),
        (None, "ສະບາຍ ດີ សួស្តី\u200bអ្នក မင်္ဂလာ ပါ။", "ສະບາຍດີសួស្តី អ្នកမင်္ဂလာပါ"),
        (None, "می\u200cروم \u2067سلام\u2069 جمـــيل \u061c٤٢", "میروم سلام جميل 42"),
        (None, "葛\U000e0100飾 क्\u200dष", "葛飾 क्ष"),
        (None, "♪ Acme™ rocks 👍🏽 1\ufe0f\u20e3 ♫", "acme rocks 1"),
        (None, "don´t can`t won‘t пʼять", "don't can't won't п'ять"),
        (None, "צה״ל ג׳ירפה ինչո՞ւ", "צה\"ל ג'ירפה ինչու"),
    ],
)
def test_differences_that_nobody_hears_are_no_errors(language, reference, hypothesis):
    found = figures(reference, hypothesis, language)
    assert (found["wer"], found["cer"]) == (0, 0)


@pytest.mark.parametrize(
    "text",
    ["2¾ 5³ h₂o ①②", "ทำ ຄຳ", "ㅋㅋ ㄱㅏ", "-4 0.25 3,5 .5 3/4", "5‰ § 2", "col·legi", "tʰa nº"],
)
def test_text_whose_meaning_depends_on_its_form_stays(text):
    assert normalize(text, TextConfig()) == text


def test_no_character_becomes_a_digit_of_the_number_before_it():
    numeric = [chr(code) for code in range(sys.maxunicode + 1) if chr(code).isnumeric()]
    for character in numeric:
        if not character.isdecimal():
            assert not re.match(r"7\d", normalize(f"7{character}", TextConfig())), character


def test_harmless_forms_are_folded_as_nfkc_folds_them():
    text = "ﬃ ＡＢ１ ｶﾞｷﾞ ﻻ ﺑ 𝐀 ĳ ⼀ ㌔ µ ℃"
    config = TextConfig(case="keep")
    assert normalize(text, config) == normalize(unicodedata.normalize("NFKC", text), AS_WRITTEN)
    assert normalize("5㎡", config) == "5m²"


def test_capitals_follow_the_language():
    assert normalize("ılık iyi", TextConfig(case="upper", language="tr")) == "ILIK İYİ"
    assert normalize("It is", TextConfig(language="en")) == "it is"


def test_the_written_form_keeps_joiners_that_spell_a_word():
    raw = "می\u200cروم، ශ්\u200dරී a\u200db."
    assert written_form(raw, normalize(raw, TextConfig()), TextConfig()) == raw[:-3] + "b."


def test_a_lexicon_and_a_language_model_take_the_languages_case(tmp_path):
    config = TextConfig(language="tr")
    (tmp_path / "lexicon").write_text("ILIK 1 l 1 k\nIŞIK 1 S 1 k\nİKİ i k i\n", "utf-8")
    assert list(read_lexicon(tmp_path / "lexicon", config)) == ["ılık", "ışık", "iki"]
    grams = "".join(f"-1 {word}\n" for word in ["<s>", "</s>", "<unk>", "ILIK", "İKİ"])
    (tmp_path / "lm").write_text(f"\\data\\\nngram 1=5\n\n\\1-grams:\n{grams}\n\\end\\\n", "utf-8")
    assert {"ılık", "iki"} < {*match_spelling(read_arpa(tmp_path / "lm"), config, "ılik").words}


@pytest.mark.parametrize("settings", [{}, {"language": "tr"}, {"punctuation": "keep"}])
def test_normalised_text_is_normal(settings):
    config = TextConfig(**settings)
    pieces = [*"aIİl .,-/'`½²ำกあ、中\u200c\u0301", "1", "20", " 5", "٣"]
    draw = random.Random(0)
    for _ in range(1500):
        text = "".join(draw.choices(pieces, k=draw.randint(1, 6)))
        once = normalize(text, config)
        assert cer(once, normalize(once, config)) == 0, ascii(text)


def cer(reference, hypothesis):
    return score({"u": reference}, {"u": hypothesis})["cer"]


def test_plain_english_is_the_same_under_both_rules():
    draw = random.Random(0)
    for _ in range(1000):
        text = "".join(draw.choices("ABIiz  ''.,-?/<>[]&", k=20))
        assert normalize(text, TextConfig(language="en")) == normalize(text, TextConfig(rules=1))


# Numbers


@pytest.mark.parametrize(
    ("language", "written", "wanted"),
    [
        ("fr", "20 000 et 12\u202f500,5", "vingt mille et douze mille cinq cents virgule cinq"),
        (
            "de",
            "30 000, 2.000 und -1,05",
            "dreißigtausend zweitausend und minus eins komma null fünf",
        ),
        ("de-CH", "2’000.5", "zweitausend komma fünf"),
        ("es-MX", "2.5", "dos punto cinco"),
        ("en", "(.25) -.5 \u22127", "point two five minus point five minus seven"),
        ("en", "3-4 x-2 end.5", "three four x two end five"),
        ("en", "40 000, page 5 100 times", "forty thousand page five one hundred times"),
        ("en-IN", "2,00,000", "two lakh"),
        ("en", "0.1234567", "zero point one two three four five six seven"),
        ("en", "2½ 10²", "two ½ ten ²"),
        ("tr", "7,5 42 -1,05", "yedi virgül beş kırk iki eksi bir virgül sıfır beş"),
        ("ar", "٧٫٥", "سبعة فاصل خمسة"),
        ("th", "มี๒๑คน", "มียี่สิบเอ็ดคน"),
        ("ja", "気温は-2.5です", "気温はマイナス二点五です"),
        ("ru", "2,5", "две целых пять десятых"),
    ],
)
def test_numbers_are_spelt_as_the_language_writes_them(language, written, wanted):
    assert choose_normalizer("numbers", language).apply(written) == wanted


@pytest.mark.parametrize("speller", number_languages())
def test_different_numbers_get_different_words_in_every_language(speller):
    config = TextConfig(numbers=speller, language="en", unicode_form="NFC")
    numbers = ["4", "-4", "4.5", "4.05", "4 5", "45", "-4.5", "0.5", "5", "4.123456789"]
    spelt = [normalize(number, config) for number in numbers]
    assert len(set(spelt)) == len(numbers)
    assert not re.search(r"\d", "".join(spelt))
    assert spelt[0] == normalize(num2words(4, lang=speller), config)
    assert normalize("٤٥ ४५", config) == normalize("45 45", config)


def test_the_manuals_table_of_numbers_is_true():
    page = (Path(__file__).parents[1] / "docs/languages.md").read_text("utf-8")
    rows = re.findall(r"^\| (`.*`) \| `(\w\w)` \| (`.*`) \| (`.*`) \|$", page, re.MULTILINE)
    assert len(rows) > 5
    for written, language, *wanted in rows:
        for name, cell in zip(("default", "numbers"), wanted, strict=True):
            apply = choose_normalizer(name, language).apply
            assert [apply(text) for text in written.split("`")[1::2]] == cell.split("`")[1::2]


# Scripts without spaces


def test_unspaced_scripts_count_by_character_and_the_rest_by_word():
    text = "ケーキをwifi 3 ดี 안녕 नमस्ते ẹ\u0323"
    assert split_counted(text) == [*"ケーキを", "wifi", "3", *"ดี", "안녕", "नमस्ते", "ẹ\u0323"]


def test_both_rates_of_unspaced_text_are_jiwers_cer_without_the_spaces():
    draw = random.Random(0)
    for _ in range(50):
        texts = ["あ" + "".join(draw.choices("あカー中กีສក  ", k=12)) for _ in range(2)]
        wanted = 100 * jiwer.cer(*(text.replace(" ", "") for text in texts))
        found = figures(*texts)
        assert found["wer"] == found["cer"] == pytest.approx(wanted, abs=0.006)


@pytest.mark.parametrize(
    ("parts", "as_words", "as_phrases"),
    [
        (["ええ、", "それは", "DVD", "です。", "OK"], "ええ、それはDVDです。OK", None),
        (["ฉันชอบ", "กาแฟ ดำ", "", "2"], "ฉันชอบกาแฟ ดำ 2", "ฉันชอบ กาแฟ ดำ 2"),
        (["안녕", "하세요", "go,", "left"], "안녕 하세요 go, left", None),
    ],
)
def test_text_is_joined_as_its_script_is_written(parts, as_words, as_phrases):
    assert join_written(parts) == as_words
    assert join_phrases(parts) == (as_phrases or as_words)


# Settings


def test_the_param_language_reaches_the_normaliser():
    params = with_language_applied(parse_params({"language": "pt-BR", "text": {"numbers": "auto"}}))
    assert (params.text.language, params.text.numbers) == ("pt-BR", "pt_BR")
    params = with_language_applied(parse_params({"language": "en", "text": {"language": "tr"}}))
    assert params.text.language == "tr"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"text": {"numbers": "auto"}}, "text.numbers: .* set `language`"),
        ({"language": "zu", "text": {"numbers": "auto"}}, "cannot spell numbers in zu"),
        ({"text": {"language": "Turkish"}}, "not a language code"),
        ({"text": {"rules": 3}}, "text.rules: 3 is not valid"),
    ],
)
def test_impossible_settings_are_refused(values, message):
    with pytest.raises(AsrlabError, match=message):
        parse_params(values)


def test_a_bundle_keeps_the_rules_that_it_was_made_with():
    stored = json.loads(BundleConfig(text=TextConfig(language="tr")).model_dump_json())
    assert normalize("I ทำ", parse_bundle_config(stored).text) == "ı ทำ"
    del stored["text"]["rules"], stored["text"]["language"]
    assert normalize("I ทำ", parse_bundle_config(stored).text) == "i ท\u0e4d\u0e32"


def test_results_in_two_languages_are_comparable_unless_their_case_differs():
    def run(language):
        params = choose_normalizer("default", language).params
        return SimpleNamespace(name=str(language), params=params, is_evaluation=True)

    _require_same_rules([run(None), run("en"), run("nl")])
    with pytest.raises(AsrlabError, match=r"differ .* in text\.language"):
        _require_same_rules([run(None), run("tr")])


@pytest.mark.parametrize(
    ("language", "phones", "voice"),
    [
        ("nl-BE", {}, "nl"),
        ("nl", {"language": "en"}, "en"),
        ("nl", {"source": "cmudict"}, "en-us"),
        ("nl", {"language": "en-US"}, "en-US"),
        ("haw-US", {}, "haw"),
        ("qaa", {}, "en-us"),  # for private use, so espeak-ng will never have it
        ("nld", {}, "en-us"),
        ("zh", {}, "en-us"),
        ("en-GB", {}, "en-us"),
        (None, {}, "en-us"),
    ],
)
def test_language_chooses_the_voice_for_pronunciations(language, phones, voice):
    params = with_language_applied(parse_params({"language": language, "phones": phones}))
    assert params.phones.language == voice
    assert Phonemizer(params.phones, params.text)("go")
