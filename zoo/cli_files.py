"""The files that several commands read or write."""

import os
import zipfile
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

SavedModel = Annotated[Path, Argument(help="A .keras file from `zoo train` or `zoo compare`.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier results.")]


def load_ranker(file: Path, compile: bool = False, or_retriever: bool = False) -> Any:
    if file.suffix != ".keras" or not zipfile.is_zipfile(file):
        raise ValueError(f"{file} is not a saved model. Give a .keras file from `zoo train` or `zoo compare`.")
    import keras

    import zoo.models

    try:
        model = keras.models.load_model(file, compile=compile)
    except (KeyError, TypeError) as error:
        cause = str(error).rpartition("Exception encountered: ")[2][:300]
        raise ValueError(f"Cannot load {file}: {cause}\nA model of your own is used from Python.") from error
    if not (isinstance(model, zoo.models.Ranker) or (or_retriever and isinstance(model, zoo.models.TwoTower))):
        raise ValueError(
            f"{file} holds a {type(model).__name__}. Give a .keras file from `zoo train` or `zoo compare`."
        )
    return model


def require_writable(file: Path, overwrite: bool) -> None:
    """Fails now, rather than after hours of training, if `file` must not or cannot be written."""
    if file.exists() and not overwrite:
        raise ValueError(f"{file} holds earlier results. Choose another --out, or add --overwrite.")
    folder = next(parent for parent in file.absolute().parents if parent.exists())
    if file.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ValueError(f"Cannot write {file}. Choose another --out.")
