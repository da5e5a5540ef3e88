"""Finds numbers in replies, program output and case files."""

import re
from fractions import Fraction

_NUMBER = (
    r"(?<![\w.])-?[$\u20ac\u00a3]?"
    r"(?:(?:\d{1,3}(?:,\d{3}){1,10}(?!\d)|\d{1,40})(?:\.\d{1,40})?|\.\d{1,40})"
    r"(?:[eE][-+]?\d{1,2}|/[1-9]\d{0,9})?(?![a-zA-Z]{0,9}\d|\.\d)"
)
_ANY = re.compile(_NUMBER)
_MARKED = re.compile(
    r"(?:\banswer\b[^\n\d.]{0,40}?(?:\bis\b|[:=])|####|\\boxed\{)(?=([^\n]{0,80}))", re.I
)
_FILLER = re.compile(r"TERMINATE|[\s*_`.!%]")


def last_number(text: str) -> str | None:
    numbers = _ANY.findall(_plain(text))
    return _canonical(numbers[-1]) if numbers else None


def marked_number(text: str) -> str | None:
    """The number that a text gives as its answer: after "answer is" and the like, or alone."""
    text = _plain(text)
    for rest in reversed(_MARKED.findall(re.sub(r":[ *]{0,4}\n+", ": ", text))):
        sentence = re.split(r"[.,;]\s|\(| because | since ", rest)[0]
        # In "the answer is 6 * 7 = 42", the result follows the last equals sign.
        if number := _ANY.search(sentence.rpartition("=")[2]):
            return _canonical(number[0])
    alone = len(_ANY.findall(text)) == 1 and not _FILLER.sub("", _ANY.sub("", text))
    return last_number(text) if alone else None


def exact_number(text: str) -> str | None:
    """The number that makes up the whole text."""
    text = _plain(text).strip()
    return _canonical(text) if _ANY.fullmatch(text) else None


def same_number(answer: str, expected: str) -> bool:
    """Equal but for floating-point error."""
    difference = abs(Fraction(answer) - Fraction(expected))
    return difference <= max(Fraction(1, 10**6), abs(Fraction(expected)) / 10**12)


def _plain(text: str) -> str:
    return text.replace("\u2212", "-").replace("{,}", ",").replace("\\$", "$").replace("$-", "-$")


def _canonical(number: str) -> str:
    """One spelling per value, so that repeats which print 42 and 42.0 agree."""
    top, _, bottom = re.sub(r"[,$\u20ac\u00a3]", "", number).partition("/")
    value = round(Fraction(top) / int(bottom or 1), 8)
    return str(value.numerator) if value.denominator == 1 else repr(float(value))
