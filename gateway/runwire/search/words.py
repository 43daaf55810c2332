"""From text to terms. Each database would split and fold text in its own way, so neither does.

A thread matches if each term of the query begins one of its own terms:

    Text                Its terms                           Found by
    Crème BRÛLÉE        creme, brulee                       creme, Brû
    ann@example.com     annexamplecom, examplecom, com      ann, ann@example.com, example.com
    A-1001              a1001, 1001                         A1001, a-1001, 1001
    東京都内            東京都, 京都内, 都内, 内            京都, 東京都内

Terms are stored, so a change to them needs a migration that queues every thread again.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import accumulate, islice

from runwire.store.keyring import Key

_TERM_CHARS = 40
_QUERY_TERMS = 32
_GRAM_CHARS = 3
_DIGEST_CHARS = 12
_PIECE_CHARS = 2000
_OVERRUN_CHARS = 200
"""How much further a piece may go, to finish its last word."""

_JOINERS = dict.fromkeys("._-/+'\N{RIGHT SINGLE QUOTATION MARK}\N{HYPHEN}", "-") | {"@": "@"}
_JOINER = re.compile("[-@]+")
_IDENTIFIER = re.compile(r"[@\d]")
_UNSPACED = re.compile(
    "(["
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese and Khmer
    "\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Kana and Han
    "]+)"
)
_MARKS_LEFT_OUT = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\ufe00-\ufe0f]")
"""Accents, the vowels of Hebrew and Arabic, and emoji's variants. Other marks are spelling."""
_UNDECOMPOSED = str.maketrans("øłđħ\N{LATIN SMALL LETTER DOTLESS I}", "oldhi") | {
    ord("æ"): "ae",
    ord("œ"): "oe",
}


class _Folding(dict[int, str]):
    """A table for `str.translate`, which learns each character when it first meets it."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        if unicodedata.category(character) in ("Cn", "Co", "Cs"):
            return " "  # A million unused codes are too many to remember.
        if _UNSPACED.match(character):  # Kana's voicing marks are no accents.
            parts = character
        else:
            parts = unicodedata.normalize("NFKD", character.casefold()).translate(_UNDECOMPOSED)
        return self.setdefault(code, "".join(map(_folded, parts)))


def _folded(character: str) -> str:
    category = unicodedata.category(character)
    is_invisible = category == "Cf" and character != "\N{ZERO WIDTH SPACE}"
    if is_invisible or (category == "Mn" and _MARKS_LEFT_OUT.match(character)):
        return ""
    if category[0] in "LNM":
        return character
    if category == "So":  # An emoji is a word.
        return f" {character} "
    return _JOINERS.get(character, " ")


_FOLDING = _Folding()


def pieces_of(text: str) -> Iterator[str]:
    """A long text, cut between words, so that no piece takes long."""
    end = 0
    while (start := end) < len(text):
        end += _PIECE_CHARS
        for character in text[end : end + _OVERRUN_CHARS]:
            if " " in _FOLDING[ord(character)]:
                break
            end += 1
        yield text[start:end]


def of_text(text: str) -> list[str]:
    terms = []
    for word in _words(text):
        if word.isascii() and word.isalnum():
            terms.append(word[:_TERM_CHARS])
        elif _UNSPACED.match(word):
            terms += (word[at : at + _GRAM_CHARS] for at in range(len(word)))
        elif parts := _parts(word):
            whole = "".join(parts)
            starts = accumulate(map(len, parts[:-1]), initial=0)
            terms += (whole[at : at + _TERM_CHARS] for at in starts)
    return terms


def of_query(query: str) -> list[str]:
    """`follow-up` finds `follow up` too, but an address or a number is sought whole."""
    terms: list[str] = []
    for word in _words(query):
        if _UNSPACED.match(word):
            last = max(0, len(word) - _GRAM_CHARS)
            terms += (word[at : at + _GRAM_CHARS] for at in range(last + 1))
        elif _IDENTIFIER.search(word):
            terms.append("".join(_parts(word)))
        else:
            terms += _parts(word)
    distinct = dict.fromkeys(term[:_TERM_CHARS] for term in terms if term)
    return list(islice(distinct, _QUERY_TERMS))


def digest(key: Key, term: str) -> str:
    """What stands for a term where there is a cipher. No term begins as this does."""
    return f"_{key.keyed(f'term {term}')[:_DIGEST_CHARS]}"


def beginnings(terms: Iterable[str]) -> Iterator[str]:
    """A digest has no prefixes, so each of a term's needs one of its own."""
    return (term[:end] for term in terms for end in range(1, len(term) + 1))


def _words(text: str) -> Iterable[str]:
    folded = unicodedata.normalize("NFKC", text).translate(_FOLDING)
    return dict.fromkeys(" ".join(_UNSPACED.split(folded)).split())


def _parts(word: str) -> list[str]:
    return [part for part in _JOINER.split(word) if part]
