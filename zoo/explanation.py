"""Why a model gave its scores, as tables and a plot."""

import textwrap
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

_RAISES, _LOWERS = "#0072b2", "#d55e00"


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """What `zoo.explain` found. A `candidate` or an `event` is a row's label in the index of the table that held it.

    Attributes:
        scores: As from `zoo.score`.
        table: For each `candidate` and `label`, largest first, the `effect` of each cause: the score minus what it
            would be without that cause. A cause's `kind` is "event", "user" or "candidate", and it has a `name`.
        attention: The `weight` that each `candidate` gives each `event` of each `history`, averaged over the heads.
            `None` for a model without attention.
    """

    scores: pd.DataFrame
    table: pd.DataFrame
    attention: pd.DataFrame | None

    def plot(self, candidate: Hashable = None, label: str | None = None, *, top: int = 12, ax: Any = None) -> Any:
        """Draws the largest effects on one score, and returns the Matplotlib axes.

        Args:
            candidate: Left out, it is the one with the highest score.
            label: Left out, it is the first.
            top: How many causes.
            ax: Axes to draw on.
        """
        from matplotlib import pyplot

        label = self.scores.columns[0] if label is None else label
        if label not in self.scores:
            raise ValueError(f"`label` must be one of {list(self.scores)}. Received: {label=}")
        candidate = self.scores[label].idxmax() if candidate is None else candidate
        if candidate not in self.scores.index:
            raise ValueError(
                f"`candidate` must be in the candidates' index, as {self.scores.index[0]!r} is. Received: {candidate=}"
            )
        causes = self.table[self.table["candidate"].isin([candidate]) & (self.table["label"] == label)][:top][::-1]
        ax = ax or pyplot.subplots(figsize=(8, 1 + 0.3 * len(causes)), layout="constrained")[1]
        ax.barh(range(len(causes)), causes["effect"], color=np.where(causes["effect"] > 0, _RAISES, _LOWERS))
        ax.set_yticks(range(len(causes)), [textwrap.shorten(name, 70) for name in causes["name"]], parse_math=False)
        ax.axvline(0, color="grey", linewidth=0.8)
        ax.set_xlabel("The score, minus the score without it")
        ax.set_title(f"Candidate {candidate}: {label} {self.scores[label][candidate]:.3g}", parse_math=False)
        return ax

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()
