"""Trains yesterday's model on the events since, and judges whether it may replace the live one."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from zoo.arguments import Duration, require_count, require_share, to_seconds
from zoo.batches import DEFAULT_BATCH_SIZE, Batches
from zoo.checkpoint import Checkpoint
from zoo.columns import require_log
from zoo.comparison.measuring import Scorecard
from zoo.file_shards import FileShards
from zoo.files import ROWS_IN_MEMORY, Scratch
from zoo.models import Ranker
from zoo.models.growth import grown
from zoo.models.replicas import require_one_worker
from zoo.run_folder import RunFolder
from zoo.update_data import UpdateData


@dataclass(frozen=True)
class Update:
    """An updated model, and how it compares with the live one on the newest events.

    Attributes:
        model: The updated model.
        figures: A row for each label of "updated" and "live".
        newest: Those events, as the updated model encodes them.
    """

    model: Ranker
    figures: pd.DataFrame
    newest: Batches

    @property
    def accepted(self) -> bool:
        """Whether its loss, summed over the labels, is no higher than the live model's."""
        return bool(self._loss("updated") <= self._loss("live"))

    @property
    def verdict(self) -> str:
        return (
            f"On the {self.newest.size:,} examples from {self.model.spec.clock.show(self.newest.span[0])} on, the "
            f"updated model is {'no worse' if self.accepted else 'worse'} than the live one: its loss is "
            f"{self._loss('updated'):.5f} against {self._loss('live'):.5f}."
        )

    def _loss(self, name: str) -> float:
        """Over the labels that the newest events have. A loss that is not finite stays so."""
        losses = self.figures["loss"].unstack("model").dropna(how="all")
        return losses[name].sum(skipna=False)

    def __repr__(self) -> str:
        return f"{self.figures.round(4).to_string(na_rep='')}\n{self.verdict}"


def update(
    model: Ranker,
    log: pd.DataFrame | str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    live: Ranker | None = None,
    newest: float = 0.1,
    forget_after: Duration | None = None,
    epochs: int = 1,
    users: pd.DataFrame | None = None,
    items: pd.DataFrame | None = None,
    batch_size: int = DEFAULT_BATCH_SIZE,
    keep_negatives: float = 1.0,
    rows_in_memory: int = ROWS_IN_MEMORY,
    checkpoints: str | os.PathLike[str] | RunFolder | None = None,
    verbose: bool = True,
) -> Update:
    """Trains a copy of `model` on the log's rows after the last moment that it was trained on.

    Earlier rows serve as history alone. New ids get table rows, and old ones keep theirs and their optimiser state.

    Args:
        model: A trained ranker, which is left as it is.
        log: The new rows, with as many earlier ones as the histories need. Given as a path, they need not fit
            in memory.
        live: The model to beat, if it is not `model`.
        newest: The share of the new rows to hold out and judge on. The next update trains on them.
        forget_after: Free the rows of ids that the log does not show within this span of its end, such as "90d".
        epochs: Passes over the new rows. With 0, the model only gets its new rows.
        users, items, batch_size, keep_negatives: As for `zoo.prepare`.
        columns, rows_in_memory: For a path, as for `zoo.prepare_on_disk`.
        checkpoints: A folder from which the same call resumes.
        verbose: Show progress.
    """
    live = live or model
    for name, each in (("model", model), ("live", live)):
        if not (isinstance(each, Ranker) and each.training_record):
            raise ValueError(f"`{name}` must be a ranker that `fit` has trained, not {each!r}.")
    if epochs != 0:
        require_count("epochs", epochs)
    if live.spec.schema != model.spec.schema:
        raise ValueError(f"The live model has another schema, {live.spec.schema}. Compare them with zoo.compare.")
    span = None if forget_after is None else to_seconds("forget_after", forget_after)
    for name, count in (("batch_size", batch_size), ("rows_in_memory", rows_in_memory)):
        require_count(name, count)
    for name, share in (("newest", newest), ("keep_negatives", keep_negatives)):
        require_share(name, share)
    spec, tables, scratch = model.spec, (users, items), Scratch()
    shards: Iterable[pd.DataFrame]
    if isinstance(log, str | os.PathLike):
        extra = [spec.schema.weight] if spec.schema.weight else []
        shards = FileShards(log, columns, spec.schema, tables, scratch.path, rows_in_memory, extra, spec)
        index = pd.RangeIndex(shards.total_rows)
    else:
        require_log(log)
        shards, index = [log.reset_index(drop=True)], log.index
    data = UpdateData(shards, index, spec, _last(model), newest, tables, batch_size, keep_negatives)
    new, held_out = data.grown(span)
    if _last(live) >= held_out.span[0]:
        raise ValueError(
            f"The live model was trained up to {live.spec.clock.show(_last(live))}, so on some of the events that it "
            "would be judged on. Give a log with later rows."
        )
    if held_out.blank:
        raise ValueError("None of the newest rows has a label, so no model can be judged. Raise `newest`.")
    if folder := RunFolder.of(checkpoints):
        require_one_worker("`checkpoints`")
        models = {"starting model": model.digest(), "live model": live.digest()}
        folder.claim(**models, epochs=epochs, newest=newest, forget_after=span, **new.description())

    updated = grown(model, new.spec)
    if epochs:
        updated.fit(
            new,
            epochs=epochs,
            verbose=int(verbose),
            callbacks=[Checkpoint(folder.path / "update.npz" if folder else None)],
        )
    # One scorecard for both, since a numeric label's loss is relative to its spec's statistics.
    cards = {label: Scorecard(held_out, label) for label in model.spec.targets}
    figures = {"updated": _figures(updated, held_out, cards), "live": _figures(live, data.newest_for(live.spec), cards)}
    return Update(updated, pd.concat(figures, names=["model", "label"]), held_out)


def _last(model: Ranker) -> int:
    assert model.training_record
    return model.training_record.last


def _figures(model: Ranker, period: Batches, cards: dict[str, Scorecard]) -> pd.DataFrame:
    scores = model.predict(period, verbose=0)
    figures = {label: card.figures(scores[label], card.means(scores[label])) for label, card in cards.items()}
    return pd.DataFrame.from_dict(figures, orient="index").drop(columns="log_loss", errors="ignore")
