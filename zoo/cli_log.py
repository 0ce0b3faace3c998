"""The command-line options that describe a log, which several commands share."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import zoo


def _about(help: str, **limits: Any) -> Any:
    return Option(help=help, rich_help_panel="The log", show_default=False, **limits)


@dataclass(frozen=True)
class LogOptions:
    """An option that is given wins over the schema file."""

    log: Annotated[Path, Argument(help="One row per impression: a file, a folder or a quoted glob. Or prepared data.")]
    schema: Annotated[str | None, _about("A schema file, or kuairand, movielens or taobao.")] = None
    user: Annotated[str | None, _about("The column of user ids.")] = None
    item: Annotated[str | None, _about("The column of item ids.")] = None
    time: Annotated[str | None, _about("The column of times.")] = None
    label: Annotated[list[str] | None, _about("A 0/1 column to predict. Repeatable.")] = None
    user_feature: Annotated[list[str] | None, _about("A category of the user. Repeatable.")] = None
    item_feature: Annotated[list[str] | None, _about("A category of the item. Repeatable.")] = None
    context_feature: Annotated[list[str] | None, _about("A category of the request. Repeatable.")] = None
    users: Annotated[Path | None, _about("A table of user features.")] = None
    items: Annotated[Path | None, _about("A table of item features.")] = None
    request: Annotated[str | None, _about("The column of request ids.")] = None
    negatives: Annotated[int | None, _about("For a log of positives only: negatives to draw for each.", min=1)] = None
    time_unit: Annotated[str | None, _about("s, ms, us or ns, for numbers that are not Unix times.")] = None
    time_zone: Annotated[str | None, _about("The zone of times that carry none.")] = None
    split_column: Annotated[str | None, _about("A column of train, valid and test. Else 80/10/10 by time.")] = None
    history: Annotated[int | None, _about("How many of a user's latest events a model sees.", min=1)] = None
    history_of: Annotated[str | None, _about("Keep only the events with this label in histories.")] = None
    batch_size: Annotated[int | None, _about("Examples in a step.", min=1)] = None

    def prepare(self) -> zoo.Data:
        if not self._is_prepared():
            return self._file(self._roles()).prepare(self.log)
        if given := [name for name, value in vars(self).items() if value and name not in ("log", "batch_size")]:
            raise ValueError(f"{self.log} is prepared already. Leave --{given[0].replace('_', '-')} out.")
        return zoo.load(self.log, batch_size=self.batch_size)

    def prepare_on_disk(self, out: Path, **options: Any) -> zoo.Data:
        file = self._file(self._roles())
        return zoo.prepare_on_disk(schema=file.schema, out=out, **self._files_of(file), **options | file.options)

    def _files_of(self, file: zoo.SchemaFile) -> dict[str, Any]:
        """The log as a path, and the tables beside it in memory."""
        log, beside = file.locate(self.log)
        tables = {name: zoo.read_log(each) for name, each in beside.items()}
        return {"log": log, "columns": file.files.get("columns"), **tables}

    def _is_prepared(self) -> bool:
        from zoo.reading import is_prepared

        return is_prepared(self.log)

    def read_for(self, spec: zoo.Spec) -> dict[str, Any]:
        """The tables and options with which to update a model. What the options say of the log must agree with it."""
        from zoo.schema import named_histories

        file = self._file(self._roles(), spec.schema)
        histories = named_histories(file.options.get("history", spec.histories), file.schema)
        for given, own in ((file.schema, spec.schema), (histories, spec.histories)):
            if given != own:
                raise ValueError(f"The options give {given}, but the model has {own}. Leave them out, or train afresh.")
        options = {name: file.options.get(name) for name in ("batch_size", "keep_negatives")}
        return self._files_of(file) | _given(**options)

    def inspect(self) -> zoo.Inspection | zoo.Data:
        from zoo.proposal import guess_roles

        if self._is_prepared():
            return self.prepare()
        roles = self._roles()
        if not self.schema:
            log = zoo.read_log(self.log)
            schema, options = guess_roles(log, **roles), _given(split=self.split_column)
        else:
            file = self._file(roles)
            log, schema, options = (
                file.read_tables(self.log)["log"],
                file.schema,
                _given(split=file.options.get("split")),
            )
        return zoo.inspect(log, schema, **options)

    def _roles(self) -> dict[str, Any]:
        """The arguments of `Schema` that were given."""
        lists = {
            f"{name}s": getattr(self, name) or None
            for name in ("label", "user_feature", "item_feature", "context_feature")
        }
        single = {
            name: getattr(self, name)
            for name in ("user", "item", "time", "request", "negatives", "time_unit", "time_zone")
        }
        return _given(**lists, **single)

    def _file(self, roles: dict[str, Any], known: zoo.Schema | None = None) -> zoo.SchemaFile:
        if not (self.schema or known):
            if self.negatives:  # a log of positives needs no column to say so
                roles = {"labels": [zoo.Label("seen", always=True)]} | roles
            for role in ("user", "item", "time", "labels"):
                if role not in roles:
                    raise ValueError(f"--{role.rstrip('s')} is missing. Name that column, or give a --schema file.")
        from zoo.schema import DEFAULT_HISTORY

        file = zoo.SchemaFile.read(self.schema) if self.schema else zoo.SchemaFile(known or zoo.Schema(**roles))
        tables = _given(users=self.users and self.users.absolute(), items=self.items and self.items.absolute())
        options = file.options | _given(split=self.split_column, batch_size=self.batch_size)
        if changes := _given(length=self.history, where=self.history_of):

            def changed(history: Any) -> Any:
                if isinstance(history, dict):
                    return {name: changed(each) for name, each in history.items()}
                return dataclasses.replace(
                    history if isinstance(history, zoo.History) else zoo.History(history), **changes
                )

            options["history"] = changed(options.get("history", DEFAULT_HISTORY))
        return zoo.SchemaFile(dataclasses.replace(file.schema, **roles), file.files | tables, options)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def takes_a_log(command: Callable[..., None]) -> Callable[..., None]:
    """Spreads a command's first argument, a `LogOptions`, into its options."""
    shared = inspect.signature(LogOptions).parameters
    own = list(inspect.signature(command).parameters.values())[1:]

    @functools.wraps(command)
    def run(**options: Any) -> None:
        command(LogOptions(**{name: options.pop(name) for name in shared}), **options)

    parameters = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in (*shared.values(), *own)]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run
