"""The errors that snugnet raises. Each message is one line that names the cause."""


class SnugnetError(Exception):
    """The base of every error that snugnet raises."""

    exit_status = 2

    def __str__(self) -> str:
        # Names from a model may hold line breaks or a terminal's escape codes.
        return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in super().__str__())


class ModelError(SnugnetError):
    """A model is damaged, contradicts itself or exceeds a limit."""


class UnsupportedError(SnugnetError):
    """A model is valid, but uses something that the job at hand cannot do."""


class InputError(SnugnetError):
    """An argument, array or file other than the model is wrong."""


class VerificationError(SnugnetError):
    """Two models disagree, or a stated requirement does not hold."""

    exit_status = 1
