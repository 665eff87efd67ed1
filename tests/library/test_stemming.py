"""One stored index serves Pythons with the compiled stemmer and without it."""

import re
from pathlib import Path

import pytest
from snowballstemmer.english_stemmer import EnglishStemmer

from habilis.tools.words import terms


def test_both_stemmers_give_the_same_terms():
    pytest.importorskip("Stemmer", reason="this Python has only the pure stemmer")
    manual = " ".join(page.read_text() for page in Path(__file__).parents[2].glob("docs/*.md"))
    words = sorted(word for word in set(re.findall("[a-z]+", manual.lower())) if terms(word))
    assert len(words) > 1000
    assert terms(" ".join(words)) == EnglishStemmer().stemWords(words)
