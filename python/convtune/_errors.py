"""The exceptions that stand for the library's statuses."""

from typing import NoReturn


class ConvtuneError(RuntimeError):
    """A call to the library failed. The message names the cause."""


class InvalidArgumentError(ConvtuneError, ValueError):
    """An argument or an environment variable is wrong."""


class UnsupportedError(ConvtuneError):
    """The request is valid, but this build cannot do it."""


class OutOfMemoryError(ConvtuneError, MemoryError):
    """Memory ran out, and no algorithm that needs less was allowed."""


class DeviceUnavailableError(ConvtuneError):
    """The device cannot be used."""


_BY_STATUS = {
    1: InvalidArgumentError,
    2: UnsupportedError,
    3: OutOfMemoryError,
    4: DeviceUnavailableError,
}


def raise_failure(status: int, message: str) -> NoReturn:
    """Called by the extension with a convtune_status."""
    raise _BY_STATUS.get(status, ConvtuneError)(message)
