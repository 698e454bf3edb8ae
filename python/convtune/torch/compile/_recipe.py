"""What one call of the operator computes. In a graph it is a string, which Inductor can cache."""

import functools
import json
from typing import Literal, NamedTuple

from .._convolution import Geometry
from ._activations import Activation

Role = Literal["forward", "input", "weight"]  # the last two are gradients

# These have the layout of the problem. All other operands are vectors.
TENSORS = frozenset(("a", "b", "a_addend", "b_addend", "residual", "gate_input"))


class Recipe(NamedTuple):
    role: Role
    geometry: Geometry
    channels_last: bool
    keys: dict[str, str]  # of a problem line: see docs/fusion.md
    operands: tuple[str, ...]  # members of convtune_run_args, starting with a and b
    slope: float | None

    def text(self) -> str:
        """Inductor's cpp_wrapper puts it between double quotes, and escapes nothing."""
        return json.dumps(self).replace('"', "'")

    def activation(self, key: str) -> Activation | None:
        name = self.keys.get(key)
        return Activation(name, self.slope if name == "leaky_relu" else None) if name else None

    def scales_of_one(self) -> dict[str, str]:
        """The scales that were left out because they are 1, each with an operand of its shape."""
        needed = {f"{side}_addend_scale": f"{side}_addend" for side in "ab"}
        needed["gate_scale"] = "gate_center"
        return {
            scale: f"{scale.partition('_')[0]}_center"
            for scale, reason in needed.items()
            if reason in self.operands and scale not in self.operands
        }

    def vectors(self) -> tuple[str, ...]:
        """The results after `out`."""
        if "stats" in self.keys:
            return "mean", "variance"
        if "gate_norm" in self.keys:
            return "scale_gradient", "shift_gradient"
        return ("bias_gradient",) if "bias_grad" in self.keys else ()

    def vector_shape(self, out: tuple[int, ...]) -> tuple[int, ...]:
        if self.role == "weight":
            return out[:1]
        return (
            out[:2] if self.keys.get("stats", self.keys.get("gate_norm")) == "sample" else out[1:2]
        )


@functools.cache
def read(text: str) -> Recipe:
    role, geometry, channels_last, keys, operands, slope = json.loads(text.replace("'", '"'))
    return Recipe(role, Geometry(*geometry), channels_last, keys, tuple(operands), slope)
