"""Words that several threads share. Every access is sequentially consistent unless its name says otherwise."""

from __future__ import annotations

from snugnet.codegen.language.expr import Expr


def load(address: Expr) -> Expr:
    word = address.function.word
    return address.function.emit(word, f"load atomic {word.llvm}, {address} seq_cst, align {word.size}")


def release(address: Expr, value: int) -> None:
    """Store, after all that this thread wrote before."""
    function = address.function
    function.statement(f"store atomic {function.index(value)}, {address} release, align {function.word.size}")


def exchange(address: Expr, value: int) -> Expr:
    """Store, and give the earlier value."""
    function = address.function
    return function.emit(function.word, f"atomicrmw xchg {address}, {function.index(value)} seq_cst")


def replace(address: Expr, expected: int, value: int) -> Expr:
    """Store if the word is `expected`, and give whether it was."""
    function = address.function
    operands = f"{address}, {function.index(expected)}, {function.index(value)}"
    pair = function.emit(function.word, f"cmpxchg {operands} seq_cst seq_cst")
    return function.emit(function.word, f"extractvalue {{{function.word.llvm}, i1}} {pair.ref}, 0").equals(expected)
