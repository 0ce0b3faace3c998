"""The `zoo` command: a thin layer over the library, which each command imports only when it runs."""

import functools
import inspect
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import zoo
from zoo.files import staged

app = typer.Typer(
    help="Train, compare and serve rankers of user behaviour.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Epochs = Annotated[int | None, Option(min=1, help="The most epochs. Training stops once validation stops improving.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier results.")]


def _of_log(help: str) -> Any:
    return Option(help=help, rich_help_panel="The log", show_default=False)


def _prepare(
    log: Annotated[Path, Argument(help="A CSV or Parquet file with one row per impression.")],
    user: Annotated[str, _of_log("The column of user ids.")],
    item: Annotated[str, _of_log("The column of item ids.")],
    time: Annotated[str, _of_log("The column of times.")],
    label: Annotated[list[str], _of_log("A 0/1 column to predict. Repeat it for several.")],
    user_feature: Annotated[list[str] | None, _of_log("A category of the user. Repeatable.")] = None,
    item_feature: Annotated[list[str] | None, _of_log("A category of the item. Repeatable.")] = None,
    context_feature: Annotated[list[str] | None, _of_log("A category of the request. Repeatable.")] = None,
    request: Annotated[str | None, _of_log("The column of request ids.")] = None,
    time_unit: Annotated[str | None, _of_log("s, ms, us or ns, for numbers that are not Unix times.")] = None,
    time_zone: Annotated[str | None, _of_log("The zone of times that carry none.")] = None,
    split_column: Annotated[str | None, _of_log("A column of train, valid and test. Else 80/10/10 by time.")] = None,
    history: Annotated[int, Option(min=1, help="How many of a user's latest events a model sees.")] = 100,
    history_of: Annotated[str | None, Option(help="Keep only the events with this label in histories.")] = None,
    batch_size: Annotated[int, Option(min=1, help="Examples in a step.")] = 512,
) -> "zoo.Data":
    schema = zoo.Schema(
        user=user,
        item=item,
        time=time,
        labels=label,
        user_features=user_feature or (),
        item_features=item_feature or (),
        context_features=context_feature or (),
        request=request,
        time_unit=time_unit,
        time_zone=time_zone,
    )
    table = zoo.read_log(log)
    split: dict[str, Any] = {"split": split_column} if split_column else {}
    return zoo.prepare(table, schema, history=zoo.History(history, history_of), batch_size=batch_size, **split)


def _takes_a_log(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options of `_prepare`. Its first argument becomes a function that returns the data."""
    shared = inspect.signature(_prepare).parameters
    own = list(inspect.signature(command).parameters.values())[1:]

    def run(**options: Any) -> None:
        command(functools.partial(_prepare, **{name: options.pop(name) for name in shared}), **options)

    parameters = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in (*shared.values(), *own)]
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run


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
@_takes_a_log
def compare(
    prepare: Callable[[], "zoo.Data"],
    out: Annotated[Path, Option(help="The folder for the report, the metrics, the predictions and the models.")],
    models: Annotated[str, Option(help="Names, separated by commas.")] = "bst,bstdin,ccformer,din",
    seeds: Annotated[int, Option(min=1, help="How many times to train each model.")] = 1,
    epochs: Epochs = None,
    overwrite: Overwrite = False,
) -> None:
    """Train several models alike, and report which is best."""
    _claim(out / "metrics.csv", overwrite)
    chosen = dict(map(_model_class, models.split(",")))
    report = zoo.compare(prepare(), chosen, seeds=seeds, epochs=epochs)
    report.save(out)
    print(f"{report!r}\nWrote {out / 'report.html'} and, among others, {out / report.winner}.keras")


@app.command()
@_takes_a_log
def train(
    prepare: Callable[[], "zoo.Data"],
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
    report = zoo.compare(prepare(), {name: model_class}, epochs=epochs)
    with staged(out.parent) as scratch:
        report.models[name].save(scratch / out.name)
    print(f"{report!r}\nWrote {out}")


@app.command()
def export(
    model: Annotated[Path, Argument(help="A .keras file from `zoo train` or `zoo compare`.")],
    path: Annotated[Path, Argument(help="The model's folder on the server, such as served/ranker.")],
) -> None:
    """Publish a saved model as the next version for TensorFlow Serving."""
    import zipfile

    if model.suffix != ".keras" or not zipfile.is_zipfile(model):
        raise ValueError(f"{model} is not a saved model. Give a .keras file from `zoo train` or `zoo compare`.")
    import keras

    import zoo.models

    try:
        ranker = keras.models.load_model(model, compile=False)
    except (KeyError, TypeError) as error:
        cause = str(error).rpartition("Exception encountered: ")[2][:300]
        raise ValueError(f"Cannot load {model}: {cause}\nA model of your own is exported from Python.") from error
    print(zoo.serving.export(ranker, path))


@app.command()
def serve(
    path: Annotated[Path, Argument(help="The folder given to `zoo export`.")],
    port: Annotated[int, Option(help="The gRPC port; 0 takes a free one.")] = 8500,
    host: Annotated[str, Option(help="The interface. There is no authentication.")] = "127.0.0.1",
    name: Annotated[str | None, Option(help="The model's name, if not the folder's.")] = None,
) -> None:
    """Answer TensorFlow Serving's gRPC API from an export, until interrupted."""
    with zoo.serving.Server(path, name=name, host=host, port=port) as server:
        stopped = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stopped.set())
        print(f"Serving {server.name!r} on {server.address}", flush=True)
        # A signal may reach one of TensorFlow's threads, and is then handled only when this one wakes.
        while not stopped.wait(0.2):
            pass


def _model_class(written: str) -> tuple[str, Any]:
    classes = {name.lower(): getattr(zoo.models, name) for name in zoo.models.__all__}
    rankers = {name: each for name, each in classes.items() if issubclass(each, zoo.models.Ranker) and name != "ranker"}
    name = written.strip().lower().replace("+", "")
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
    try:
        app()
    except (ValueError, OSError) as error:
        sys.exit(f"zoo: {error}")
