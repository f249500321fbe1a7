"""The board that Vela assumes, and the one that a user names."""

from __future__ import annotations

import configparser
import io
import os
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from snugnet.errors import InputError
from snugnet.files import PathLike, read_text
from snugnet.targets.board import Board
from snugnet.targets.target import Target

_DEFAULTS = {
    "u55": Board("Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "u65": Board("Ethos_U65_Client_Server", "Dedicated_Sram_384KB"),
    "u85": Board("Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB"),
}
_OWN_CONFIG = "Arm/vela.ini"


def default_board(accelerator: str) -> Board:
    return _DEFAULTS[accelerator.split("-")[1]]


def on_board(
    target: Target, vela_config: PathLike | None, system_config: str | None, memory_mode: str | None
) -> Target:
    """The target with these choices. One that is left out is the file's only section of its kind, or the default."""
    if vela_config is None and system_config is None and memory_mode is None:
        return target
    if target.vela is None:
        raise InputError(f"--vela-config, --system-config and --memory-mode need an Ethos-U target, not {target.name}")
    if not isinstance(vela_config, str | os.PathLike | None):
        raise InputError(f"vela_config is the path of an .ini file, not {vela_config!r}")
    default, name = default_board(target.vela), os.fspath(vela_config or _OWN_CONFIG)
    text = _config_text(name, is_given=vela_config is not None)
    if text is None:
        return replace(target, board=Board(system_config or default.system_config, memory_mode or default.memory_mode))
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=(";", "#"))
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    try:
        parser.read_string(text, name)
    except configparser.Error as error:
        raise InputError(f"{name} is not a Vela configuration: {' '.join(str(error).split())}") from None
    system = _section(parser, name, "System_Config", system_config, default.system_config)
    mode = _section(parser, name, "Memory_Mode", memory_mode, default.memory_mode)
    # Vela reads the file with two parsers, which agree on this plain form.
    plain = io.StringIO()
    parser.write(plain, space_around_delimiters=False)
    return replace(target, board=Board(system, mode, plain.getvalue()))


def tuned_on_board(
    target: Target, tune: bool, vela_config: PathLike | None, system_config: str | None, memory_mode: str | None
) -> Target:
    """For a job that runs Vela only to tune."""
    if not tune and (vela_config, system_config, memory_mode) != (None, None, None):
        raise InputError("--vela-config, --system-config and --memory-mode are for Vela, so they need --tune")
    return on_board(target, vela_config, system_config, memory_mode)


def _config_text(name: str, is_given: bool) -> str | None:
    """As in Vela, a name such as Arm/vela.ini is one of its own files. None if those cannot be found."""
    if is_given and os.path.exists(name):
        return read_text(name)
    spec = find_spec("ethosu")
    own = (Path(folder, "config_files", name) for folder in (spec and spec.submodule_search_locations) or ())
    if found := next(filter(Path.is_file, own), None):
        return read_text(found)
    return None if name == _OWN_CONFIG else read_text(name)


def _section(parser: configparser.ConfigParser, file: str, kind: str, given: str | None, default: str) -> str:
    names = [name.removeprefix(f"{kind}.") for name in parser.sections() if name.startswith(f"{kind}.")]
    chosen = given if given is not None else names[0] if len(names) == 1 else default
    if chosen in names:
        return chosen
    flag = f"--{kind.lower().replace('_', '-')}"
    if not names:
        raise InputError(f"{file} has no section [{kind}.NAME] for {flag}")
    problem = f"{file} has several choices for {flag}" if given is None else f"{file} has no {flag} {given!r}"
    raise InputError(f"{problem}; choose from {', '.join(names)}")
