"""A convolution apart from its operands. Shapes are in the order n, c, spatial and k, c, spatial.

That order is only a convention: XLA cancels the transposes into it against those out of it.
"""

from typing import Any, NamedTuple

from .._problems import DTYPES, Pass, Sizes, Window, conv_line
from .._settings import Settings


class Layer(NamedTuple):
    window: Window
    x_sizes: Sizes
    filter: Sizes
    y_sizes: Sizes
    channels_last: bool
    allows_tf32: bool
    settings: Settings

    def out_shape(self, pass_: Pass, a: Sizes, b: Sizes) -> Sizes:
        if pass_ == "fwd":
            return (a[0], b[0], *self.y_sizes)
        if pass_ == "dgrad":
            return (a[0], b[1] * self.window.groups, *self.x_sizes)
        return (b[1], a[1] // self.window.groups, *self.filter)

    def line(self, pass_: Pass, a: Any, b: Any, platform: str) -> str:
        out = self.out_shape(pass_, a.shape, b.shape)
        dtype = DTYPES[a.dtype.name]
        math = "tf32" if self.allows_tf32 and dtype == "f32" and platform != "cpu" else "default"
        layout = "nhwc" if self.channels_last else "nchw"
        return conv_line(
            out if pass_ == "dgrad" else a.shape,
            out if pass_ == "wgrad" else b.shape,
            self.window,
            f"dtype={dtype} layout={layout} pass={pass_} math={math}",
        )
