"""The text form's tokens and literal values."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import NamedTuple, NoReturn, TypeVar

from snugnet.errors import ModelError
from snugnet.ir.text.vocabulary import WORD

T = TypeVar("T")

_TOKEN = re.compile(
    rf"""[ \t\r]+ | \#.*
    | (?P<number>-inf\b | [-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)
    | (?P<word>{WORD})
    | (?P<string>"[^"\\\n]*(?:\\.[^"\\\n]*)*")
    | (?P<mark>\.\.\.|.|\n)""",
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str
    text: str
    line: int


class Tokens:
    """A cursor over a text. Line ends are tokens, and the end of the text is the empty token."""

    def __init__(self, text: str) -> None:
        self._tokens = []
        self._position = 0
        line = 1
        for match in _TOKEN.finditer(text):
            if match.lastgroup:
                self._tokens.append(Token(match.lastgroup, match[0], line))
            line += match[0] == "\n"
        self._tokens.append(Token("mark", "", line))

    def peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self._position + ahead, len(self._tokens) - 1)]

    def take(self) -> Token:
        token = self.peek()
        self._position += 1
        return token

    def accept(self, text: str) -> bool:
        found = self.peek().text == text
        self._position += found
        return found

    def expect(self, text: str) -> None:
        if not self.accept(text):
            self.unexpected(repr(text))

    def fail(self, problem: str) -> NoReturn:
        raise ModelError(f"line {self.peek().line}: {problem}")

    def unexpected(self, wanted: str) -> NoReturn:
        found = self.peek().text.strip()
        self.fail(f"expected {wanted}, found {repr(found[:40]) if found else 'the end of the line'}")

    def at_word(self) -> bool:
        return self.peek().kind in ("word", "string")

    def at_keyword(self) -> bool:
        return self.peek().kind == "word" and self.peek(1).text == "="

    def word(self) -> str:
        if not self.at_word():
            self.unexpected("a name")
        token = self.take()
        return token.text if token.kind == "word" else str(json.loads(token.text))

    def number(self) -> int | float:
        if self.peek().kind != "number":
            self.unexpected("a value")
        text = self.take().text
        return int(text) if text.lstrip("+-").isdigit() else float(text)

    def separated(self, item: Callable[[], T]) -> list[T]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def until(self, closer: str, item: Callable[[], T]) -> list[T]:
        """The items before a closing bracket, which may run over several lines."""
        items = []
        self.skip_lines()
        while not self.accept(closer):
            items.append(item())
            self.skip_lines()
            if self.peek().text != closer:
                self.expect(",")
                self.skip_lines()
        return items

    def skip_lines(self) -> None:
        while self.accept("\n"):
            pass
