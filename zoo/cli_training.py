"""The commands that train. Each resumes where a killed run of it stopped."""

import contextlib
import re
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import zoo
from zoo.cli_files import Overwrite, load_ranker, require_writable
from zoo.cli_log import LogOptions, takes_a_log
from zoo.files import staged
from zoo.run_folder import DESCRIPTION, AlreadyFinished, RunFolder

Epochs = Annotated[int | None, Option(min=1, help="The most epochs. Training stops once validation stops improving.")]


def _daily(*names: str, help: str) -> Any:
    return Option(*names, help=help, rich_help_panel="A daily update")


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
    with _resumable(out / "metrics.csv", out / DESCRIPTION, out / "unfinished", overwrite) as folder:
        from zoo.comparison import DEFAULT_MODELS

        names = [each.__name__ for each in DEFAULT_MODELS] if models is None else models.split(",")
        chosen = dict(map(_model_class, names))
        curves = out / "tensorboard" if tensorboard else None
        report = zoo.compare(
            log.prepare(),
            chosen,
            seeds=seeds,
            epochs=epochs,
            slices=slices or (),
            tensorboard=curves,
            checkpoints=folder,
        )
        print(repr(report))
        (out / DESCRIPTION).unlink(missing_ok=True)
        report.save(out)
        if not report.failures:
            with staged(out) as scratch:
                (scratch / DESCRIPTION).write_text(folder.description)
        print(f"Wrote {out / 'report.html'} and, among others, {out / report.winner}.keras")
        if report.failures:  # which keeps the checkpoints, so that the same command tries those models again
            raise typer.Exit(1)


@takes_a_log
def train(
    log: LogOptions,
    out: Annotated[Path, Option(help="The .keras file to write.")],
    model: Annotated[str | None, Option(help="The model's name. Left out, it is bst.")] = None,
    epochs: Epochs = None,
    overwrite: Overwrite = False,
    start: Annotated[
        Path | None, _daily("--from", help="A saved model to train on the rows after its last one.")
    ] = None,
    publish: Annotated[Path | None, _daily(help="Export the update to this folder, unless it is worse.")] = None,
    live: Annotated[Path | None, _daily(help="The saved model to beat, if it is not that of --from.")] = None,
    forget_after: Annotated[str | None, _daily(help="Drop the ids unseen for this long, such as 90d.")] = None,
) -> None:
    """Train one model, or update one, and save it."""
    if out.suffix != ".keras":
        raise ValueError(f"--out must name a .keras file, such as {out / 'ranker.keras'}, not {out}.")
    if out.resolve() in [each.resolve() for each in (start, live) if each]:
        raise ValueError(f"{out} is needed until the update is live. Choose another --out.")
    if not start and (publish or live or forget_after):
        raise ValueError("--publish, --live and --forget-after are for an update. Add --from, or use `zoo export`.")
    description = zipfile.Path(out, DESCRIPTION) if zipfile.is_zipfile(out) else None
    with _resumable(out, description, out.with_suffix(".unfinished"), overwrite) as folder:
        if start:
            accepted = _update(log, out, folder, model, epochs or 1, start, publish, live, forget_after)
        else:
            accepted = _train(log, out, folder, model or "bst", epochs)
    if not accepted:
        raise ValueError(
            f"The update is worse, so it was neither saved nor published. Next time, start from {start} again."
        )


def _train(log: LogOptions, out: Path, folder: RunFolder, model: str, epochs: int | None) -> bool:
    name, model_class = _model_class(model)
    from zoo.training import most_epochs
    from zoo.training import train as train_model

    data = log.prepare()
    folder.claim(model=name, epochs=most_epochs(epochs), **data.train.description())
    run = train_model(data, model_class, name, seed=0, epochs=epochs, verbose=True, stem=folder.path / name)
    _save(run.model, out, folder)
    figures = run.model.evaluate(data.test, verbose=0, return_dict=True)
    print(f"Epoch {run.best_epoch} was best. Test {', '.join(f'{key} {value:.4f}' for key, value in figures.items())}")
    return True


def _update(
    log: LogOptions,
    out: Path,
    folder: RunFolder,
    name: str | None,
    epochs: int,
    start: Path,
    publish: Path | None,
    live: Path | None,
    forget_after: str | None,
) -> bool:
    import keras

    from zoo.serving.exporting import successor_options

    keras.utils.set_random_seed(0)
    model = load_ranker(start, compile=True)
    if name and _model_class(name)[1] is not type(model):
        raise ValueError(f"{start} is a {type(model).__name__}. Leave --model out.")
    rival, tables = load_ranker(live) if live else model, log.read_for(model.spec)
    # An earlier run of this command may have published its own model.
    begun = folder.finished or (folder.path / DESCRIPTION).exists()
    allowed = [rival, *([load_ranker(out)] if publish and begun and out.exists() else [])]
    folder.facts["--publish"] = publish and str(publish.resolve())
    options = successor_options(publish, allowed, tables.get("items")) if publish else {}
    update = zoo.update(
        model,
        live=rival,
        epochs=epochs,
        forget_after=forget_after,
        checkpoints=folder,
        verbose=sys.stdout.isatty(),
        **tables,
    )
    print(repr(update))
    if update.accepted:
        _save(update.model, out, folder)
        if publish:
            print(f"Published {zoo.serving.export(update.model, publish, **options)}")
    return update.accepted


def _save(model: Any, out: Path, folder: RunFolder) -> None:
    with staged(out.parent) as scratch:
        model.save(scratch / out.name)
        with zipfile.ZipFile(scratch / out.name, "a") as archive:
            archive.writestr(DESCRIPTION, folder.description)
    print(f"Wrote {out}")


@contextlib.contextmanager
def _resumable(
    result: Path, description: Path | zipfile.Path | None, checkpoints: Path, overwrite: bool
) -> Iterator[RunFolder]:
    """The run's folder, which goes once the block has succeeded. `description` tells of any earlier `result`."""
    finished = None
    if result.exists() and description and description.exists() and not overwrite:
        finished = description.read_text(), result
    require_writable(result, overwrite or bool(finished) or (checkpoints / DESCRIPTION).exists())
    folder = RunFolder(checkpoints, overwrite, finished)
    try:
        yield folder
    except AlreadyFinished as message:
        print(message)
        raise typer.Exit from None
    folder.discard()


def _model_class(written: str) -> tuple[str, Any]:
    classes = {name.lower(): getattr(zoo.models, name) for name in zoo.models.__all__}
    rankers = {name: each for name, each in classes.items() if issubclass(each, zoo.models.Ranker) and name != "ranker"}
    name = re.sub(r"[+&_\s-]", "", written.lower())
    if name not in rankers:
        raise ValueError(f"There is no model {written!r}. Choose from {', '.join(rankers)}.")
    return name, rankers[name]
