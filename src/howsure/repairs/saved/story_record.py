"""The saved record of what a fit found.

The records state the format and its bounds. Their fields are named as those of `Story` and its
parts, so pydantic carries them over.

A *story* is the report of what a fit found, and a *trial* is one output before and after its
repair. The story has `failed` if held-out rows refuted the stated coverage, and the guarantee is
`withheld` if it is only in doubt. `last_time` is that of the last fitted row. A field marked
`later` came with format 3, and is saved only where it is in use.
"""

import re
from dataclasses import asdict
from typing import Annotated, Literal, Self

from pydantic import Field, TypeAdapter

from howsure.repairs.story import Story
from howsure.validation.documents import Number, Record, later

# Formats 1 and 2 have no `failed` or `last_time`, and say both in these words. They belong to those
# formats: never change them, whatever the sentences of a new fit say.
_OLD_FAILURE_OPENING = "The repair failed on"
_OLD_LAST_TIME = re.compile(r"Its last row is of (.+)\.$")

_Count = Annotated[int, Field(ge=0, le=2**53)]
_Share = Annotated[float, Field(ge=0, le=1)]
_Verdict = Literal["pass", "fail", "unsure"] | None


class _EntryRecord(Record):
    method: str
    score: Number
    gain: Number
    noise: Number


class _ContestRecord(Record):
    score: str
    rows: _Count
    entries: list[_EntryRecord] = Field(min_length=1)


class _AccountRecord(Record):
    model: str | None
    output: str | None
    rows: _Count
    method: str
    reason: str
    meaning: str
    contest: _ContestRecord | None
    groups: dict[str, _Count]


class MetricRecord(Record):
    value: Number
    low: Number | None
    high: Number | None


class _ChangeRecord(Record):
    metric: str
    before: MetricRecord | None
    after: MetricRecord | None


class _GainRecord(Record):
    metric: str
    share: MetricRecord


class _FindingRecord(Record):
    code: str
    group: list[str | None] | None
    before: str
    after: str


class _SliceRecord(Record):
    where: str
    subject: str
    rows: _Count
    stated_before: _Share
    observed_before: _Share
    stated_after: _Share
    observed_after: _Share


class _TrialRecord(Record):
    model: str | None
    output: str | None
    rows: _Count
    before: _Verdict
    after: _Verdict
    changes: list[_ChangeRecord]
    worst_period: str | None
    gain: _GainRecord | None = later(None)
    gap_bound: _Share | None = later(None)
    leans: bool = later(False)
    findings: list[_FindingRecord] = later([])
    slices: list[_SliceRecord] = later([])
    latest: list[_ChangeRecord] = later([])

    @property
    def needs_format_3(self) -> bool:
        return any((self.gain, self.gap_bound, self.leans, self.findings, self.slices, self.latest))


class StoryRecord(Record):
    accounts: list[_AccountRecord] = Field(min_length=1)
    trials: list[_TrialRecord]
    held_out: str
    guarantee: str
    notices: list[str]
    withheld: bool = later(False)
    failed: bool = later(False)
    last_time: str | None = later(None)

    @classmethod
    def of(cls, story: Story) -> Self:
        saved = {name: value for name, value in asdict(story).items() if name in cls.model_fields}
        return cls.model_validate(saved, strict=False)

    @property
    def format(self) -> int:
        """The first saved format that has all the fields that it uses."""
        new_trials = any(trial.needs_format_3 for trial in self.trials)
        return 3 if self.withheld or self.failed or self.last_time or new_trials else 1

    def in_old_format(self) -> Self | None:
        """The record for formats 1 and 2, or None if it would not load as the same story."""
        old = self.model_copy(update={"failed": False, "last_time": None})
        return old if old.format < 3 and old._with_old_fields() == self else None

    def story(self) -> Story:
        return TypeAdapter(Story).validate_python(self._with_old_fields().model_dump())

    def _with_old_fields(self) -> Self:
        """With `failed` and `last_time` filled in, where an old file says them only in words."""
        failed = self.failed or self.guarantee.startswith(_OLD_FAILURE_OPENING)
        last_time = self.last_time
        if last_time is None and (match := _OLD_LAST_TIME.search(self.held_out)):
            last_time = match[1]
        return self.model_copy(update={"failed": failed, "last_time": last_time})
