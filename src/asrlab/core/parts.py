"""Dividing a stage's independent tasks among jobs that run side by side."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

from asrlab.core.errors import AsrlabError

T = TypeVar("T")


@dataclass(frozen=True)
class Part:
    """One of `count` jobs that share a stage's tasks."""

    index: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read what `str` gives, such as `3-of-8`, which counts from 1."""
        match = re.fullmatch(r"(\d{1,9})-of-(\d{1,9})", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise AsrlabError(f"'{text}' is not a part; write it like 3-of-8")
        return cls(int(match[1]) - 1, int(match[2]))

    def __str__(self) -> str:
        return f"{self.index + 1}-of-{self.count}"

    def share(self, tasks: Sequence[T]) -> Sequence[T]:
        """Return this job's tasks: every `count`-th one, from `index` on."""
        return tasks[self.index :: self.count]


WHOLE = Part()  # the job that has all the tasks
