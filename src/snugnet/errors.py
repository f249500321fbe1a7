"""The errors that snugnet raises. Each message is one line that names the cause."""


def printable(text: str) -> str:
    """`text` on one line, with control characters spelt out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class SnugnetError(Exception):
    """The base of every error that snugnet raises."""

    exit_status = 2

    def __str__(self) -> str:
        # Names from a model may hold line breaks or a terminal's escape codes.
        return printable(super().__str__())


class ModelError(SnugnetError):
    """A model is damaged, contradicts itself or exceeds a limit."""


class UnsupportedError(SnugnetError):
    """A model is valid, but uses something that the job at hand cannot do."""


class InputError(SnugnetError):
    """An argument, array or file other than the model is wrong."""


class VerificationError(SnugnetError):
    """Two models disagree, or a stated requirement does not hold."""

    exit_status = 1
