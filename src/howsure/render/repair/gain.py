"""What a repair gained: in its score, and in each finding and slice of the audit."""

from collections.abc import Iterator, Sequence

from howsure.auditing.findings.faults import MISCALIBRATION_CODES
from howsure.common.text import counted, key_names, percent
from howsure.render.audit.findings import finding_title
from howsure.render.blocks import (
    ROW_NAMES,
    BulletList,
    Cell,
    ColumnHead,
    EntryLimit,
    Paragraph,
    Sentence,
    TableBlock,
)
from howsure.render.lines import shorten
from howsure.render.names import joined, metric_name, model_and_output
from howsure.repairs.story import FindingChange, Gain, SliceChange, Story, Trial

_LONGEST_CONDITION = 40  # in a short report
_LONGEST_NAME = 30  # in a headline


def is_unchanged(story: Story) -> bool:
    """Whether every output and group was left as it is."""
    methods = {account.method for account in story.accounts}
    methods.update(method for account in story.accounts for method in account.groups)
    if methods - {"pooled"} == {"none"}:
        return True
    # Class probabilities that only get sets have a method of another name, and the same score.
    return bool(story.trials) and all(_gains_exactly_nothing(trial) for trial in story.trials)


def _gains_exactly_nothing(trial: Trial) -> bool:
    of_classes = any(change.metric == "accuracy" for change in trial.changes)
    return of_classes and trial.gain is not None and abs(trial.gain.share.value) < 1e-12


def gain_sentence(story: Story) -> str:
    """Empty where no gain was measured."""
    gains = [trial.gain for trial in story.trials if trial.gain]
    if not gains:
        stated_nothing = all(trial.after and not trial.before for trial in story.trials)
        if story.trials and stated_nothing:
            return "Repaired: it stated no uncertainty, and now has intervals."
        return ""
    had_a_fault = any(trial.before == "fail" for trial in story.trials) or any(
        finding.before and finding.code in MISCALIBRATION_CODES
        for trial in story.trials
        for finding in trial.findings
    )
    if is_unchanged(story):
        if had_a_fault:
            return "Left as it is: its faults remain, and no gain was shown."
        return "No repair is needed: the audit finds no miscalibration."
    change = _change_of_score(story)
    if any(gain.share.low and gain.share.low > 0 for gain in gains):
        return f"Repaired: {change}."
    if had_a_fault:
        return f"Repaired, but no gain in score is shown: {change}."
    if all(trial.before == "pass" for trial in story.trials):
        return f"No repair is needed: the audit passes, and {change}."
    return f"No gain is shown: {change}, and the audit shows no miscalibration to repair."


def gain_beside_a_failure(story: Story) -> str:
    """The same, without calling it repaired."""
    if not any(trial.gain for trial in story.trials):
        return ""
    if is_unchanged(story):
        return "It is left as it is, since no gain was shown."
    return f"Over all the held-out rows, {_change_of_score(story)}."


def _change_of_score(story: Story) -> str:
    gains = [(model_and_output(t.model, t.output), t.gain) for t in story.trials if t.gain]
    return _of_one(gains[0][1]) if len(gains) == 1 else _of_several(gains)


def _of_one(gain: Gain) -> str:
    """As in "the interval score falls 31% (26 to 36%)"."""
    share = gain.share
    assert share.low is not None
    assert share.high is not None
    verb, sign = ("falls", 1) if share.value >= 0 else ("rises", -1)
    decimals = 0 if share.high - share.low >= 0.04 else 1
    low, high = sorted((sign * share.low, sign * share.high))
    span = f"{percent(low, decimals).removesuffix('%')} to {percent(high, decimals)}"
    return f"the {metric_name(gain.metric)} {verb} {percent(abs(share.value), decimals)} ({span})"


def _of_several(gains: Sequence[tuple[str, Gain]]) -> str:
    """The mean of these named gains, with the largest and the smallest."""
    metrics = {gain.metric for _, gain in gains}
    score = metric_name(metrics.pop()) if len(metrics) == 1 else "score"
    mean = sum(gain.share.value for _, gain in gains) / len(gains)
    verb, sign = ("falls", 1) if mean >= 0 else ("rises", -1)
    by_size = sorted(gains, key=lambda named: -sign * round(named[1].share.value, 9))
    largest, smallest = (
        f"{percent(sign * gain.share.value, 0)} for {shorten(name, _LONGEST_NAME)}"
        for name, gain in (by_size[0], by_size[-1])
    )
    return f"the {score} {verb} {percent(abs(mean), 0)} on average, from {largest} to {smallest}"


def _findings(story: Story) -> Iterator[tuple[str, FindingChange]]:
    """Each with the name of its model, output and group. Those that remain come first."""
    pairs = [(trial, finding) for trial in story.trials for finding in trial.findings]
    for trial, finding in sorted(pairs, key=lambda pair: not pair[1].after):
        group = key_names([finding.group]) if finding.group else None
        yield joined(model_and_output(trial.model, trial.output), group), finding


def _slices(story: Story) -> Iterator[tuple[str, SliceChange]]:
    for trial in story.trials:
        yield from ((model_and_output(trial.model, trial.output), part) for part in trial.slices)


def trial_with_worst_slice(trials: Sequence[Trial]) -> Trial | None:
    with_slices = (trial for trial in trials if trial.slices)
    return max(with_slices, key=lambda trial: max(map(_gap_before, trial.slices)), default=None)


def _gap_before(part: SliceChange) -> float:
    return abs(part.observed_before - part.stated_before)


def worst_slice_paragraph(story: Story) -> Paragraph:
    """For a page's answer, since the figures of the whole table can hide a slice's fault."""
    if (trial := trial_with_worst_slice(story.trials)) is None:
        return Paragraph()
    name, part = model_and_output(trial.model, trial.output), max(trial.slices, key=_gap_before)
    text = (
        f"Where {part.where} ({counted(part.rows, 'row')}), {part.subject}: "
        f"{percent(part.observed_before)} before, against {percent(part.stated_before)} stated; "
        f"{percent(part.observed_after)} after, against {percent(part.stated_after)}."
    )
    return Paragraph([Sentence(text, name, verbatim=True)], topic="Worst slice", page_only=True)


def _rates(part: SliceChange) -> list[Cell]:
    return [
        Cell(f"{percent(observed)} ({percent(stated)} stated)")
        for stated, observed in (
            (part.stated_before, part.observed_before),
            (part.stated_after, part.observed_after),
        )
    ]


def findings_table(story: Story, limit: EntryLimit) -> TableBlock:
    """A line for each code among the findings, and then one for each slice."""
    by_code: dict[str, list[FindingChange]] = {}
    for _, finding in _findings(story):
        by_code.setdefault(finding.code, []).append(finding)
    rows = []
    for code, findings in by_code.items():
        before = sum(bool(finding.before) for finding in findings)
        after = sum(bool(finding.after) for finding in findings)
        rows.append([Cell(finding_title(code)), _found_cell(before), _found_cell(after)])
    for name, part in _slices(story):
        rows.append([Cell(shorten(joined(name, part.where), _LONGEST_CONDITION)), *_rates(part)])
    columns = [ROW_NAMES, ColumnHead("before"), ColumnHead("after")]
    return TableBlock("Findings", columns, rows, limit=limit, compact=True)


def _found_cell(count: int) -> Cell:
    return Cell({0: "not found", 1: "found"}.get(count, f"found in {count:,}"))


def findings_in_full(story: Story, limit: EntryLimit) -> BulletList:
    """Each finding with its message before the repair, and after."""
    entries = [
        Paragraph(
            [
                Sentence(f"Before: {finding.before or 'not found.'}", name),
                Sentence(f"After: {finding.after or 'not found.'}"),
            ],
            finding.code,
            topic=finding_title(finding.code),
        )
        for name, finding in _findings(story)
    ]
    return BulletList("Findings, before and after", entries, limit=limit)


def slices_table(story: Story, limit: EntryLimit) -> TableBlock:
    rows = [
        [Cell(joined(name, part.where)), Cell(part.subject), Cell(f"{part.rows:,}"), *_rates(part)]
        for name, part in _slices(story)
    ]
    heads = [ColumnHead("", "left"), *map(ColumnHead, ("rows", "before", "after"))]
    return TableBlock("Slices", [ROW_NAMES, *heads], rows, limit=limit)
