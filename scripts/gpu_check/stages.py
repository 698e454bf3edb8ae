"""The stages, and the commands that they make up."""

from collections.abc import Callable
from typing import NamedTuple

from . import checks, conformance, frameworks, layers, machine, training
from .context import Context

COMMAND_SECONDS = 520  # leaves room, in 9 minutes, for the shell that starts it


class Stage(NamedTuple):
    name: str
    function: Callable[[Context], None]
    reserved_seconds: float
    """Of COMMAND_SECONDS, what the stages before it must leave for it. It may take more."""

    @property
    def purpose(self) -> str:
        return (self.function.__doc__ or "").splitlines()[0]


# Nothing works without the build, so it alone may take the time of the others.
BUILD = Stage("build", machine.build, COMMAND_SECONDS)
DOCTOR = Stage("doctor", machine.doctor, 30)
VARIANTS = Stage("variants", layers.variants, 0)

# In each, the most valuable evidence comes first.
COMMANDS = {
    "correctness": [
        Stage("conformance", conformance.conformance, 60),
        Stage("check", checks.check, 200),
        Stage("full-memory", checks.full_memory, 40),
        Stage("large", checks.large, 40),
        Stage("sanitizer", checks.sanitizer, 50),
    ],
    "speed": [
        Stage("layers", layers.layers, 240),
        Stage("training", training.training, 200),
    ],
    "breadth": [
        Stage("pytorch", frameworks.pytorch, 150),
        Stage("jax", frameworks.jax, 70),
        Stage("cpu-scaling", training.cpu_scaling, 160),
        Stage("survey", layers.survey, 60),
        Stage("fusion", layers.fusion, 30),
    ],
}
ALL = [stage for stages in COMMANDS.values() for stage in stages]


def select(names: list[str]) -> list[Stage]:
    """The stages that these names of commands and stages stand for, after those that all need."""
    known = [*COMMANDS, *(stage.name for stage in (BUILD, DOCTOR, *ALL))]
    for name in names:
        if name not in known:
            raise ValueError(f"there is no command or stage {name!r}")
    chosen = [
        stage
        for command, stages in COMMANDS.items()
        for stage in stages
        if command in names or stage.name in names
    ]
    return [BUILD, DOCTOR, *chosen]


def describe() -> str:
    groups = {"every command": [BUILD, DOCTOR], **COMMANDS, "variants": [VARIANTS]}
    return "\n".join(
        f"{title}:\n" + "\n".join(f"  {stage.name:13}{stage.purpose}" for stage in stages)
        for title, stages in groups.items()
    )
