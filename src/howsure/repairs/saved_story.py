"""The saved record of what a fit found. Nothing in it bears on what `apply` gives."""

from dataclasses import asdict
from typing import Annotated, Literal, Self

from pydantic import Field

from howsure.documents import Number, Record
from howsure.repairs.contest import Contest, Entry
from howsure.repairs.story import Account, Change, Story, Trial
from howsure.stats.estimates import Metric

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

    def contest(self) -> Contest:
        entries = (Entry(each.method, each.score, each.gain, each.noise) for each in self.entries)
        return Contest(self.score, self.rows, tuple(entries))


class _AccountRecord(Record):
    model: str | None
    output: str | None
    rows: _Count
    method: str
    reason: str
    meaning: str
    contest: _ContestRecord | None
    groups: dict[str, _Count]

    def account(self) -> Account:
        contest = self.contest.contest() if self.contest else None
        whose = self.model, self.output, self.rows
        return Account(*whose, self.method, self.reason, self.meaning, contest, self.groups)


class _MetricRecord(Record):
    value: Number
    low: Number | None
    high: Number | None


class _ChangeRecord(Record):
    metric: str
    before: _MetricRecord | None
    after: _MetricRecord | None

    def change(self) -> Change:
        before, after = (
            Metric(m.value, m.low, m.high) if m else None for m in (self.before, self.after)
        )
        return Change(self.metric, before, after)


class _TrialRecord(Record):
    model: str | None
    output: str | None
    rows: _Count
    before: _Verdict
    after: _Verdict
    changes: list[_ChangeRecord]
    worst_period: str | None

    def trial(self) -> Trial:
        changes = tuple(each.change() for each in self.changes)
        whose = self.model, self.output, self.rows
        return Trial(*whose, self.before, self.after, changes, self.worst_period)


class StoryRecord(Record):
    accounts: list[_AccountRecord] = Field(min_length=1)
    trials: list[_TrialRecord]
    held_out: str
    guarantee: str
    notices: list[str]

    @classmethod
    def of(cls, story: Story) -> Self:
        return cls.model_validate(asdict(story), strict=False)

    def story(self) -> Story:
        return Story(
            tuple(each.account() for each in self.accounts),
            tuple(each.trial() for each in self.trials),
            self.held_out,
            self.guarantee,
            tuple(self.notices),
        )
