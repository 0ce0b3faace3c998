"""A report as HTML that needs neither a network nor scripts."""

import base64
from typing import Any, NamedTuple

import jinja2
import pandas as pd

from zoo.comparison.latency import CANDIDATES
from zoo.comparison.plots import Plots
from zoo.comparison.references import ITEM_RATE, MOST_TREE_ROWS
from zoo.comparison.verdicts import TOTAL_LOSS, UNDECIDED


class _Column(NamedTuple):
    group: str
    heading: str
    format: str


_COLUMNS = {
    "auc": _Column("Test", "AUC", ".4f"),
    "gauc": _Column("Test", "GAUC", ".4f"),
    "log_loss": _Column("Test", "Log loss", ".4f"),
    "rmse": _Column("Test", "RMSE", ".5g"),
    "mae": _Column("Test", "MAE", ".5g"),
    "pair_accuracy": _Column("Test", "Pairs in order", ".4f"),
    "ndcg": _Column("Test", "NDCG", ".4f"),
    "calibration": _Column("Test", "Calibration", ".3f"),
    "relaimpr": _Column("Test", "RelaImpr", "+.1%"),
    "valid_loss": _Column("Validation", "Loss", ".4f"),
    "parameters": _Column("Cost", "Parameters", ",.0f"),
    "examples_per_second": _Column("Cost", "Examples a second", ",.0f"),
    "scoring_ms": _Column("Cost", f"ms for {CANDIDATES}", ".1f"),
}
_DIFFERENCES = {
    "loss": "Loss (lower is better)",
    "auc": "AUC",
    "gauc": "GAUC",
    "mae": "MAE (lower is better)",
    "ndcg": "NDCG",
}


def render(report: Any, whole_page: bool) -> str:
    """`report` is a `Report`. Without `whole_page`, the result is a fragment for a notebook."""
    table = report.table
    totals = report.differences[report.differences["metric"] == TOTAL_LOSS]
    plots = Plots(list(table["model"].unique()))
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("zoo.comparison", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters["figure"] = lambda value, style: "\N{EN DASH}" if pd.isna(value) else format(value, style)
    # As images, figures can neither run anything nor clash with a notebook's styles.
    templates.filters["image"] = lambda svg: "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
    return templates.get_template("report.html.jinja").render(
        whole_page=whole_page,
        report=report,
        winner=report.winner,
        sections=[_section(report, label, rows, plots) for label, rows in table.groupby("label", sort=False)],
        curves=plots.curves(report.curves),
        seeds=report.metrics["seed"].nunique(),
        rows=report.predictions["row"].nunique(),
        candidates=CANDIDATES,
        tree_rows=MOST_TREE_ROWS,
        undecided=UNDECIDED,
        totals=totals[totals["against"] == report.winner].to_dict("records"),
    )


def _section(report: Any, label: str, table: pd.DataFrame, plots: Plots) -> dict[str, Any]:
    """What the page shows of one label."""
    columns = {name: column for name, column in _COLUMNS.items() if name in table and table[name].notna().any()}
    differences, calibration, slices = (
        each[each["label"] == label] for each in (report.differences, report.calibration, report.slices)
    )
    differences = differences[differences["against"] == report.winner].dropna(subset="difference")
    titles = {metric: title for metric, title in _DIFFERENCES.items() if metric in set(differences["metric"])}
    quality = next((name for name in ("auc", "log_loss", "rmse") if name in columns), None)
    by_slice = "auc" if quality == "auc" else "loss"
    # The item's rate is usually so far behind that it would squeeze the other intervals into dots.
    plotted = differences[differences["model"] != ITEM_RATE]
    return {
        "label": label,
        "columns": columns,
        "groups": pd.Series([column.group for column in columns.values()]).value_counts(sort=False).to_dict(),
        "rows": table.to_dict("records"),
        "titles": titles,
        "differences": {name: rows.set_index("metric").to_dict("index") for name, rows in differences.groupby("model")},
        "differences_plot": plots.differences(plotted, titles) if len(plotted) else None,
        "quality_plot": plots.quality(calibration, table, quality, f"Test {columns[quality].heading}")
        if quality
        else None,
        "by_slice": by_slice,
        "slices": {
            name: [
                (value, int(rows["rows"].iloc[0]), rows["observed"].iloc[0], rows.set_index("model")[by_slice])
                for value, rows in values.groupby("value", sort=False)
            ]
            for name, values in slices.groupby("slice", sort=False)
        },
    }
