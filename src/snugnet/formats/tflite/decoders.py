"""The registry of functions that read TFLite's operators. Released pickles name `bind` in this module."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from snugnet.discovery import import_all
from snugnet.formats.tflite.node import Node
from snugnet.ir import Op, Value

Decode = Callable[[Node], Op]


@dataclass(frozen=True)
class Decoder:
    """It takes from `least` to `most` inputs, of which those at `needs` become attributes."""

    decode: Decode
    least: int
    most: int | None
    needs: tuple[int, ...]
    options: str


_DECODERS: dict[str, Decoder] = {}


def decodes(
    *names: str, inputs: int | tuple[int, int | None] = 1, needs: tuple[int, ...] = (), options: str = ""
) -> Callable[[Decode], Decode]:
    """`options` names the operators' table of options, where their own names do not imply it."""
    least, most = (inputs, inputs) if isinstance(inputs, int) else inputs

    def register(decode: Decode) -> Decode:
        _DECODERS.update(dict.fromkeys(names, Decoder(decode, least, most, needs, options)))
        return decode

    return register


def bind(node: Node, inputs: Sequence[Value]) -> Op:
    """The operator that `node` is on these inputs."""
    decoder = decoder_of(node.name)
    assert decoder is not None
    return decoder.decode(replace(node, inputs=inputs))


def decoder_of(name: str) -> Decoder | None:
    import_all("snugnet.formats.tflite.operators")
    return _DECODERS.get(name)


def options_name(operator: str) -> str:
    """What the options table of a modelled operator is called, if it has one."""
    decoder = decoder_of(operator)
    return (decoder and decoder.options) or operator.title().replace("_", "") + "Options"
