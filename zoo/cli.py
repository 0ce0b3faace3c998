"""The `zoo` command: a thin layer over the library, which each command imports only when it runs."""

import os
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import zoo
from zoo import cli_serving, cli_training
from zoo.cli_files import Overwrite, SavedModel, load_ranker, require_writable
from zoo.cli_log import LogOptions, takes_a_log
from zoo.files import ROWS_IN_MEMORY

app = typer.Typer(
    help="Train, compare and serve rankers of user behaviour.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

RowsInMemory = Annotated[int, Option(min=1, help="About how many rows to hold at a time.")]


@app.command()
def demo(
    out: Annotated[Path | None, Option(help="Keep the report, the models and the export in this folder.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Run the whole job on a simulated log: prepare, compare, export, serve and score."""
    if out:
        require_writable(out / "metrics.csv", overwrite)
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
def prepare(
    log: LogOptions,
    out: Annotated[Path, Option(help="The folder to write, which `zoo train` and `zoo compare` take for a log.")],
    rows_in_memory: RowsInMemory = ROWS_IN_MEMORY,
    overwrite: Overwrite = False,
) -> None:
    """Shard and encode a log that is too large for memory."""
    log.prepare_on_disk(out, rows_in_memory=rows_in_memory, overwrite=overwrite)
    print(f"Wrote {out}")


app.command()(cli_training.compare)
app.command()(cli_training.train)


@app.command()
def score(
    model: SavedModel,
    log: Annotated[Path, Argument(help="One row per impression: a file, a folder or a quoted glob. Or prepared data.")],
    out: Annotated[Path, Option(help="The .parquet or .csv file to write.")],
    users: Annotated[Path | None, Option(help="A table of user features.")] = None,
    items: Annotated[Path | None, Option(help="A table of item features.")] = None,
    schema: Annotated[
        str | None, Option(help="A schema file, or kuairand, movielens or taobao, for its files.")
    ] = None,
    rows_in_memory: RowsInMemory = ROWS_IN_MEMORY,
    overwrite: Overwrite = False,
) -> None:
    """Score each row of a log, which need not fit in memory."""
    require_writable(out, overwrite)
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


def main() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    warnings.formatwarning = lambda message, *_, **__: f"zoo: {message}\n"
    try:
        app()
    except (ValueError, OSError) as error:
        sys.exit(f"zoo: {error}")
