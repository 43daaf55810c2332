"""Every round's figures, kept as JSON so that a long measurement can be made in parts."""

import platform
from importlib.metadata import version
from pathlib import Path
from statistics import median

import psutil
from pydantic import BaseModel, Field

from benchmarks.workloads import Figures


def _machine() -> str:
    return (
        f"{psutil.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{platform.system()} on {platform.machine()}, Python {platform.python_version()}, "
        f"LangGraph {version('langgraph')}"
    )


class Results(BaseModel, extra="forbid"):
    scale: float
    machine: str = Field(default_factory=_machine)
    rounds: dict[str, list[float]] = {}
    """By names such as `sqlite.replay.us_per_event`, one value for each round."""

    def add(self, figures: Figures) -> None:
        for name, value in figures.items():
            self.rounds.setdefault(name, []).append(value)

    def medians(self, prefix: str) -> Figures:
        """The figures under a prefix, without it."""
        return {
            name.removeprefix(f"{prefix}."): median(values)
            for name, values in self.rounds.items()
            if name.startswith(f"{prefix}.")
        }

    def save(self, path: Path) -> None:
        path.write_text(self.model_dump_json(indent=1))

    @classmethod
    def load(cls, paths: list[Path]) -> "Results":
        """Join saved parts. The same figure in two of them counts as more rounds."""
        whole, *others = (cls.model_validate_json(path.read_bytes()) for path in paths)
        for part in others:
            if (part.scale, part.machine) != (whole.scale, whole.machine):
                raise ValueError("the files are from different scales or machines")
            for name, values in part.rounds.items():
                whole.rounds.setdefault(name, []).extend(values)
        return whole
