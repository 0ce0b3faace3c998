"""A report's figures, as SVG."""

import io
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from zoo.comparison.latency import CANDIDATES
from zoo.comparison.references import REFERENCES
from zoo.comparison.verdicts import UNDECIDED

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "",
    "text.parse_math": False,  # a name may hold dollar signs
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
}
_COLOURS = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#7f3c8d",
    "#8c613c",
)  # safe for colour blindness
_MARKERS = "osD^v"
_GREYS = "#aaaaaa", "#444444"
_LONGEST_NAME = 36
_WIDTH = 9.6


class Plots:
    """Each model keeps one look in all figures.

    Args:
        names: The models and references, in the order to show them.
    """

    def __init__(self, names: Sequence[str]) -> None:
        looks = itertools.cycle(itertools.product(_MARKERS, _COLOURS))
        self._looks = {
            name: dict(
                zip(
                    ("marker", "color"),
                    ("x", _GREYS[REFERENCES.index(name)]) if name in REFERENCES else next(looks),
                    strict=True,
                )
            )
            for name in names
        }

    def differences(self, rows: pd.DataFrame, titles: dict[str, str]) -> str:
        """`rows` are one label's, against one model. A point is filled where its interval leaves out zero."""
        names = [name for name in self._looks if name in set(rows["model"])]

        def draw(figure: Figure) -> None:
            panels = figure.subplots(1, len(titles), sharey=True, squeeze=False)[0]
            for axes, (metric, title) in zip(panels, titles.items(), strict=True):
                axes.axvline(0, color="#888888", linewidth=0.8)
                for row in rows[(rows["metric"] == metric) & rows["model"].isin(names)].itertuples():
                    height, colour = names.index(row.model), self._looks[row.model]["color"]
                    axes.plot([row.low, row.high], [height, height], color=colour, linewidth=2)
                    axes.plot(
                        row.difference, height, "o", color=colour, mfc="white" if row.verdict in UNDECIDED else colour
                    )
                axes.set_title(title)
                axes.xaxis.set_major_locator(MaxNLocator(4))
            panels[0].set_yticks(range(len(names)), map(_short, names))
            panels[0].set_ylim(len(names) - 0.5, -0.5)

        return _svg(draw, 0.8 + 0.3 * len(names))

    def quality(self, calibration: pd.DataFrame, table: pd.DataFrame, metric: str, title: str) -> str:
        """One label's calibration curves, beside its `metric` against the time to score."""

        def draw(figure: Figure) -> None:
            left, right = figure.subplots(1, 2)
            for name, bins in calibration.groupby("model"):
                left.plot(bins["predicted"], bins["observed"], **self._looks[str(name)], markersize=3, linewidth=1)
            middle = float(calibration["observed"].mean()) if len(calibration) else 0
            left.axline((middle, middle), slope=1, color="#888888", linewidth=0.8, linestyle=":")
            left.set(title="Calibration, by tenths of the scores", xlabel="Predicted", ylabel="Observed")
            timed = table.dropna(subset="scoring_ms")
            for name, milliseconds, value in timed[["model", "scoring_ms", metric]].itertuples(index=False):
                right.plot(milliseconds, value, **self._looks[name], markersize=8)
            right.set(
                title="Quality against latency", xlabel=f"Milliseconds to score {CANDIDATES} candidates", ylabel=title
            )
            right.set_xlim(0, 1.1 * max(timed["scoring_ms"], default=1))
            self._legend(figure, list(self._looks))

        return _svg(draw, max(3.4, 0.22 * len(self._looks)))

    def curves(self, curves: pd.DataFrame) -> str:
        """A line for each run."""

        def draw(figure: Figure) -> None:
            titles = {"loss": "Training loss", "val_loss": "Validation loss"}
            for axes, (column, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
                for (name, _), run in curves.groupby(["model", "seed"]):
                    axes.plot(run["epoch"], run[column], **self._looks[name], markersize=3, linewidth=1)
                axes.set(title=title, xlabel="Epoch")
                axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            self._legend(figure, [name for name in self._looks if name not in REFERENCES])

        return _svg(draw, max(3.2, 0.22 * len(self._looks)))

    def _legend(self, figure: Figure, names: list[str]) -> None:
        handles = [Line2D([], [], **self._looks[name]) for name in names]  # type: ignore[arg-type]
        figure.legend(handles, map(_short, names), loc="outside right upper")


def _svg(draw: Callable[[Figure], None], height: float) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, text = Figure((_WIDTH, height), layout="constrained"), io.StringIO()
        draw(figure)
        figure.savefig(text, format="svg", metadata={"Date": None})
    return text.getvalue()


def _short(name: str) -> str:
    """XML has no way to write a control character."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME // 2]}…{name[1 - _LONGEST_NAME // 2 :]}"
