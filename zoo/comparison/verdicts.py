"""Puts intervals into words."""

import pandas as pd

from zoo.comparison.intervals import Interval

TOTAL_LOSS = "total_loss"
BETTER, WORSE, ALIKE = "better", "worse", "cannot be told apart"
UNMEASURED = "too few users to tell"
AHEAD, BEHIND = "ahead in this run", "behind in this run"
UNDECIDED = ALIKE, UNMEASURED
_FALLING = TOTAL_LOSS, "loss", "mae"
_PHRASES = {
    BETTER: "is better than {}",
    AHEAD: "is ahead of {} in this run",
    ALIKE: "cannot be told apart from {}",
    BEHIND: "is behind {} in this run",
    WORSE: "is worse than {}",
    UNMEASURED: "cannot be compared with {}: too few users have a label",
}


def judge(metric: str, interval: Interval, seeds_known: bool) -> str:
    """Without several seeds, an interval says nothing of what another training would give."""
    if pd.isna(interval.low):
        return UNMEASURED
    if interval.low <= 0 <= interval.high:
        return ALIKE
    gains = (interval.difference < 0) == (metric in _FALLING)
    return (BETTER if gains else WORSE) if seeds_known else (AHEAD if gains else BEHIND)


def summarise(winner: str, beaten_by: list[str], differences: pd.DataFrame) -> str:
    """`beaten_by` are the references that did better than the winner on validation."""
    rows = differences[(differences["model"] == winner) & (differences["metric"] == TOTAL_LOSS)]
    names = rows.groupby("verdict")["against"].agg(list)
    sentences = [f"{winner} did best on the validation period."]
    if beaten_by:
        sentences = [f"{winner} did best of the models on the validation period, but worse than {_listed(beaten_by)}."]
    clauses = [phrase.format(_listed(names[verdict])) for verdict, phrase in _PHRASES.items() if verdict in names]
    sentences += [f"{'It' if number else 'On the test period it'} {clause}." for number, clause in enumerate(clauses)]
    if AHEAD in names or BEHIND in names:
        sentences.append("One seed cannot show whether that would hold in another training: use three.")
    return " ".join(sentences)


def _listed(names: list[str]) -> str:
    separator = "; " if any("," in name for name in names) else ", "
    return f"{separator.join(names[:-1])} and {names[-1]}" if names[1:] else names[0]
