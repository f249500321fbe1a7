"""A stored input, the reference's answer to it, and the C function that compares a run with them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from snugnet.errors import SnugnetError, UnsupportedError
from snugnet.ir import Array, Graph, Op, Value, ops
from snugnet.ir.types import value_range
from snugnet.reference import evaluate

_SPREADS = (1.0, 1 / 4, 1 / 16)
"""Noise over the whole range saturates many models, and their answer then hides a damaged layer."""
_FLOAT_TOLERANCE = 1e-3


class SelfTest(NamedTuple):
    inputs: list[Array]
    outputs: list[Array]
    tolerances: list[float]
    """For each output. They are 0 unless the model sums in floats, where the order of the terms matters."""

    @classmethod
    def of(cls, graph: Graph) -> SelfTest:
        """Of a few seeded inputs, the one whose answer has the most different values."""
        rng, trials, failure = np.random.default_rng(0), [], None
        for spread in _SPREADS:
            inputs = [_noise(value, spread, rng) for value in graph.inputs]
            try:
                trials.append((inputs, evaluate(graph, inputs)))
            except SnugnetError as error:
                failure = error
        if not trials:
            raise UnsupportedError(f"cannot make up an input for the self-test: {failure}")
        inputs, outputs = max(trials, key=lambda trial: sum(np.unique(y[np.isfinite(y)]).size for y in trial[1]))
        is_exact = all(map(_is_exact, graph))
        pairs = zip(graph.outputs, outputs, strict=True)
        return cls(inputs, outputs, [0 if is_exact else _tolerance(*pair) for pair in pairs])

    def arrays(self, name: str) -> Iterator[tuple[str, Array]]:
        """By the symbols that the object gives them."""
        for role, arrays in (("input", self.inputs), ("output", self.outputs)):
            yield from ((f"{name}_test_{role}{number}", array) for number, array in enumerate(arrays))

    def declarations(self, name: str, parameters: str, run: Sequence[str], in_arena: bool) -> str:
        """`parameters` come before the outputs, and the statements `run` run the model once on `inputs`."""
        prefix, externs, spoil, compare = name.upper(), [], [], []
        for symbol, _ in self.arrays(name):
            externs.append(f"extern const {prefix}_{symbol.rpartition('_')[2].upper()}_TYPE {symbol}[];")
        for n, (array, tolerance) in enumerate(zip(self.outputs, self.tolerances, strict=True)):
            if not array.size:
                continue
            output, stored = f"{prefix}_OUTPUT{n}", f"{name}_test_output{n}"
            spoil += [
                f"for (n = 0; n < {output}_BYTES; n++)",
                f"    ((uint8_t *)outputs[{n}])[n] = (uint8_t)(((const uint8_t *){stored})[n] ^ 0xC0);",
            ]
            compare += [
                f"for (n = 0; n < {output}_ELEMENTS; n++) {{",
                f"    {output}_TYPE found = ((const {output}_TYPE *)outputs[{n}])[n], right = {stored}[n];",
                f"    wrong += {_differs(array, tolerance)};",
                "}",
            ]
        places, copy = [f"{name}_test_input{n}" for n in range(len(self.inputs))], []
        for n, stored in enumerate(places if in_arena else ()):
            places[n] = f"(uint8_t *)arena + {prefix}_INPUT{n}_OFFSET"
            copy += [
                f"for (n = 0; n < {prefix}_INPUT{n}_BYTES; n++)",
                f"    ({places[n]})[n] = ((const uint8_t *){stored})[n];",
            ]
        start = [f"const void *inputs[] = {{{', '.join(places) or 0}}};", "long n, wrong = 0;"]
        body = [*start, *spoil, *copy, *run, *compare, "return wrong;"]
        return "\n".join(
            [
                *externs,
                "",
                "/* Runs a stored input, and counts the output elements that differ from its answer: 0 is a pass. */",
                f"static inline long {name}_self_test({parameters}, void *const *outputs) {{",
                *(f"    {line}" for line in body),
                "}",
            ]
        )


def _noise(value: Value, spread: float, rng: np.random.Generator) -> Array:
    if value.dtype.kind == "f":
        return np.asarray(rng.uniform(-2 * spread, 2 * spread, value.sizes), value.dtype)
    if value.quant is None and (value.dtype.itemsize > 2 or value.dtype.kind == "b"):
        # These are indices or flags, which most values would make invalid.
        return np.asarray(rng.integers(2 if spread == 1 else 1, size=value.sizes), value.dtype)
    low, high = value_range(value.dtype)
    return np.asarray(np.rint((low + high) / 2 + spread * (high - low) * (rng.random(value.sizes) - 0.5)), value.dtype)


def _is_exact(op: Op) -> bool:
    return op.moves_data or not all(any(value.dtype.kind == "f" for value in end) for end in (op.inputs, op.outputs))


def _tolerance(value: Value, array: Array) -> float:
    """A float that is a little off may be quantised to the next step."""
    if array.dtype.kind != "f":
        return int(value.quant is not None)
    step = 0.0
    if isinstance(value.producer, ops.Dequantize) and (quant := value.producer.input.quant):
        step = 1.5 * max(quant.scales)
    return max(step, _FLOAT_TOLERANCE * float(np.abs(array[np.isfinite(array)]).max(initial=0)))


def _differs(array: Array, tolerance: float) -> str:
    if array.dtype not in (np.float32, np.float64):
        return "found < right - 1 || found > right + 1" if tolerance else "found != right"
    margin = np.format_float_scientific(np.float32(tolerance), precision=2, trim="0") + "f"
    return f"found < right - {margin} || found > right + {margin} || (found != found) != (right != right)"
