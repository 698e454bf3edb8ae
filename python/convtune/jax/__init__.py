"""convtune for JAX: `enable` for an unchanged model, and `conv_general_dilated`."""

from ._listing import list_problems
from ._routing import conv_general_dilated, disable, enable, is_enabled

__all__ = ["conv_general_dilated", "disable", "enable", "is_enabled", "list_problems"]
