"""convtune for JAX: `enable` for an unchanged model, and `conv_general_dilated`."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from ._routing import conv_general_dilated, disable, enable, is_enabled

if _TYPE_CHECKING:
    from ._listing import list_problems
else:

    def __getattr__(name: str) -> object:
        """list_problems imports modules that JAX may drop, which must not stop enable()."""
        if name != "list_problems":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ._listing import list_problems

        return list_problems


__all__ = ["conv_general_dilated", "disable", "enable", "is_enabled", "list_problems"]
