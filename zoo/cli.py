"""The `zoo` command: a thin layer over the library, which each command imports only when it runs."""

import os
import re
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import zoo
from zoo import cli_serving
from zoo.cli_log import LogOptions, takes_a_log
from zoo.cli_serving import SavedModel, load_ranker
from zoo.files import staged

app = typer.Typer(
    help="Train, compare and serve rankers of user behaviour.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Epochs = Annotated[int | None, Option(min=1, help="The most epochs. Training stops once validation stops improving.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier results.")]


@app.command()
def demo(
    out: Annotated[Path | None, Option(help="Keep the report, the models and the export in this folder.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Run the whole job on a simulated log: prepare, compare, export, serve and score."""
    if out:
        _claim(out / "metrics.csv", overwrite)
    from zoo.demo import run_demo

    with tempfile.TemporaryDirectory() as scratch:
        run_demo(out or Path(scratch))


@app.command()
@takes_a_log
def inspect(log: LogOptions) -> None:
    """Describe a log, flag columns that give a label away, and propose a schema."""
    print(repr(log.inspect()))


@app.command()
@takes_a_log
def compare(
    log: LogOptions,
    out: Annotated[Path, Option(help="The folder for the report, the metrics, the predictions and the models.")],
    models: Annotated[
        str | None, Option(help="Names, separated by commas. Left out, it is all but the slow hstu and gru.")
    ] = None,
    seeds: Annotated[int, Option(min=1, help="How many times to train each model. A firm verdict needs several.")] = 1,
    epochs: Epochs = None,
    slices: Annotated[
        list[str] | None, Option("--slice", help="A column whose values to measure apart. Repeatable.")
    ] = None,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Write each run's curves to OUT/tensorboard.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Train several models alike, and report which is best."""
    _claim(out / "metrics.csv", overwrite)
    from zoo.comparison import DEFAULT_MODELS

    names = [each.__name__ for each in DEFAULT_MODELS] if models is None else models.split(",")
    chosen = dict(map(_model_class, names))
    curves = out / "tensorboard" if tensorboard else None
    report = zoo.compare(log.prepare(), chosen, seeds=seeds, epochs=epochs, slices=slices or (), tensorboard=curves)
    print(repr(report))
    report.save(out)
    print(f"Wrote {out / 'report.html'} and, among others, {out / report.winner}.keras")
    if report.failures:
        raise typer.Exit(1)


@app.command()
@takes_a_log
def train(
    log: LogOptions,
    out: Annotated[Path, Option(help="The .keras file to write.")],
    model: Annotated[str, Option(help="The model's name.")] = "bst",
    epochs: Epochs = None,
    overwrite: Overwrite = False,
) -> None:
    """Train one model, and save it."""
    if out.suffix != ".keras":
        raise ValueError(f"--out must name a .keras file, such as {out / 'ranker.keras'}, not {out}.")
    _claim(out, overwrite)
    name, model_class = _model_class(model)
    from zoo.training import train as train_model

    data = log.prepare()
    run = train_model(data, model_class, name, seed=0, epochs=epochs, verbose=True)
    with staged(out.parent) as scratch:
        run.model.save(scratch / out.name)
    figures = run.model.evaluate(data.test, verbose=0, return_dict=True)
    print(f"Epoch {run.best_epoch} was best. Test {', '.join(f'{key} {value:.4f}' for key, value in figures.items())}")
    print(f"Wrote {out}")


@app.command()
def score(
    model: SavedModel,
    log: Annotated[Path, Argument(help="One row per impression: a file, a folder or a quoted glob.")],
    out: Annotated[Path, Option(help="The .parquet or .csv file to write.")],
    users: Annotated[Path | None, Option(help="A table of user features.")] = None,
    items: Annotated[Path | None, Option(help="A table of item features.")] = None,
    schema: Annotated[
        str | None, Option(help="A schema file, or kuairand, movielens or taobao, for its files.")
    ] = None,
    rows_in_memory: Annotated[int, Option(min=1, help="About how many rows to hold at a time.")] = 1_000_000,
    overwrite: Overwrite = False,
) -> None:
    """Score each row of a log, which need not fit in memory."""
    _claim(out, overwrite)
    ranker, columns = load_ranker(model), None
    tables = {name: file for name, file in (("users", users), ("items", items)) if file}
    if schema:
        stated = zoo.SchemaFile.read(schema)
        log, beside = stated.locate(log)
        tables, columns = beside | tables, stated.files.get("columns")
    read = {name: zoo.read_log(file) for name, file in tables.items()}
    rows = zoo.score_log(ranker, log, out, columns=columns, rows_in_memory=rows_in_memory, verbose=True, **read)
    print(f"Wrote the scores of {rows:,} rows to {out}")


for command in (cli_serving.export, cli_serving.check, cli_serving.configs, cli_serving.serve):
    app.command()(command)


def _model_class(written: str) -> tuple[str, Any]:
    classes = {name.lower(): getattr(zoo.models, name) for name in zoo.models.__all__}
    rankers = {name: each for name, each in classes.items() if issubclass(each, zoo.models.Ranker) and name != "ranker"}
    name = re.sub(r"[+&_\s-]", "", written.lower())
    if name not in rankers:
        raise ValueError(f"There is no model {written!r}. Choose from {', '.join(rankers)}.")
    return name, rankers[name]


def _claim(file: Path, overwrite: bool) -> None:
    """Fails now, rather than after hours of training, if `file` must not or cannot be written."""
    if file.exists() and not overwrite:
        raise ValueError(f"{file} holds earlier results. Choose another --out, or add --overwrite.")
    folder = next(parent for parent in file.absolute().parents if parent.exists())
    if file.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ValueError(f"Cannot write {file}. Choose another --out.")


def main() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    warnings.formatwarning = lambda message, *_, **__: f"zoo: {message}\n"
    try:
        app()
    except (ValueError, OSError) as error:
        sys.exit(f"zoo: {error}")
