"""The saved records of a repair's columns and roles, and of what its fit found."""

from dataclasses import asdict
from typing import Annotated, Literal, Self

from pydantic import Field, TypeAdapter

from howsure.repairs.story import Story
from howsure.validation.documents import Number, Record, later

_Count = Annotated[int, Field(ge=0, le=2**53)]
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


class _MetricRecord(Record):
    value: Number
    low: Number | None
    high: Number | None


class _ChangeRecord(Record):
    metric: str
    before: _MetricRecord | None
    after: _MetricRecord | None


class _TrialRecord(Record):
    model: str | None
    output: str | None
    rows: _Count
    before: _Verdict
    after: _Verdict
    changes: list[_ChangeRecord]
    worst_period: str | None


class StoryRecord(Record):
    accounts: list[_AccountRecord] = Field(min_length=1)
    trials: list[_TrialRecord]
    held_out: str
    guarantee: str
    notices: list[str]
    withheld: bool = later(False)

    # The records state the format and its bounds, and pydantic carries the fields over.
    @classmethod
    def of(cls, story: Story) -> Self:
        saved = {name: value for name, value in asdict(story).items() if name != "left_out"}
        return cls.model_validate(saved, strict=False)

    def story(self) -> Story:
        return TypeAdapter(Story).validate_python(self.model_dump())
