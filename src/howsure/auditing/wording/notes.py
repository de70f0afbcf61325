"""Each caveat on an audit as a sentence.

A *case* is one event, which several rows may forecast. A *slice* is the rows that meet a condition
on their features.
"""

from howsure.auditing.findings import notes
from howsure.common.text import counted, key_names, level_text, listed, quoted
from howsure.data.left_out import Caveat, SkippedRows
from howsure.data.schema import Schema


def note_text(note: notes.Note, schema: Schema) -> Caveat:
    """The sentence for a caveat. One on skipped rows stays data, so a report can shorten it."""
    match note:
        case notes.NoScore():
            return "PIT values show calibration alone: no score, no skill, and no best model."
        case notes.OutcomesDiffer():
            return (
                "There are outcomes that differ within one case (which is right only if each says "
                "whether its own call was correct: otherwise add columns to --case), in "
                f"{counted(note.rows, 'row')}."
            )
        case notes.Oddity():
            return f"There are {note.remark}, in {counted(note.rows, 'row')}."
        case notes.GroupsUnscored(groups=groups):
            return (
                f"No row could be scored in {counted(len(groups), 'group')}: {key_names(groups)}."
            )
        case notes.NoCommonCases():
            return (
                "The models are not compared, as no case is known to be common to them. Name the "
                "columns that identify an event with --case."
            )
        case notes.DelayKnown():
            return note.delay.note
        case notes.SkillAgainstBaseline(guessed=True):
            return (
                f"Skill is against {quoted([note.baseline])}, taken by its name, on the cases that "
                "both have. For a constant, give --baseline ''."
            )
        case notes.SkillAgainstBaseline():
            return f"Skill is against {quoted([note.baseline])}, on the cases that both have."
        case notes.PoolingFlattersSkill():
            return (
                f"The whole table's skill of {note.pooled:z.2f} is against one constant, pooled "
                "over the groups. Against each group's own constant, the median skill is "
                f"{note.within_groups:z.2f}."
            )
        case notes.OutcomesRounded():
            steps = listed([f"{step:g}" for step in note.steps])
            return (
                f"Outcomes are recorded in steps of {steps}, which the verdict allows for. Scores "
                "and coverage take them as recorded."
            )
        case notes.RegimeWithoutReference():
            return "--regime is compared with a --reference, and there is none."
        case notes.FeaturesNotInReference():
            return f"Not compared with the reference, which lacks them: {quoted(note.columns, 6)}."
        case notes.ReferenceTooShort():
            return "The reference has too few rows for its features to be compared."
        case notes.ShortfallEmpty():
            column = quoted(schema.roles.names("shortfall"))
            return SkippedRows(note.rows, f"in the shortfall's test: {column} is empty")
        case notes.SlicesSampled():
            return (
                f"Slices were sought in a seeded sample of {counted(note.rows, 'row')}, and then "
                "tested and counted without sampling."
            )
        case notes.PooledIntoBins():
            return (
                f"Past {note.rows:,} rows, the isotonic step (the Brier split and the reliability "
                f"curve) pools forecasts into {note.bins:,} or more bins. AUROC and AURC count the "
                "rows of a bin as tied."
            )
        case notes.SlopeWithoutCertainMisses():
            return (
                "The calibration slope and intercept leave out "
                f"{counted(note.forecasts, 'forecast')} that said 0 or 100% and missed."
            )
        case notes.NoIntervalAtLevel():
            level = level_text(schema.level)
            return f"The quantiles give no {level} interval. For coverage, choose a --level."
        case notes.OutcomeIsZeroOrOne():
            return (
                "The outcome is always 0 or 1. If the forecasts are its probabilities, give them "
                "with --prob; for the runs of one model, a row each, with --replicate."
            )
    raise NotImplementedError(f"{type(note).__name__} has no wording")
