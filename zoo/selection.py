"""The rules for a history's events: which, and in what order. They suit arrays and tensors alike, so training and
the export both take them from here."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from zoo.schema import DEFAULT_HISTORY, History, HistoryArgument, Schema, named_histories
from zoo.spec import Spec

_EVER = 2**60


def milliseconds(seconds: Any) -> int:
    return round(1000 * seconds)


def required_labels(schema: Schema, history: History) -> list[int]:
    """The places of the labels of which an event needs one, or none if any event will do."""
    if history.where:
        return [list(schema.targets).index(history.where)]
    # Training could not show a model the negatives that a request would, so neither does.
    return schema.binary if schema.logged_negatives < 1 else []


def has_any(feedback: Any, labels: Iterable[int]) -> Any:
    return functools.reduce(operator.or_, (feedback[place] > 0 for place in labels))


def age_range(schema: Schema, history: History) -> tuple[int, int]:
    """An event's age in milliseconds is above the first and at most the second."""
    # An event is chosen by its feedback only once that has arrived. In a log of positives, it is feedback itself.
    delay = schema.feedback_delay if schema.negatives or required_labels(schema, history) else 0
    oldest = _EVER if history.newer_than is None else milliseconds(history.newer_than)
    return max(milliseconds(history.older_than), milliseconds(delay)), oldest


def checked_histories(history: HistoryArgument | None, schema: Schema, spec: Spec | None) -> dict[str, History]:
    """The histories that `prepare`'s arguments ask for."""
    if history is None:
        history = spec.histories if spec else DEFAULT_HISTORY
    histories = named_histories(history, schema)
    for name, each in histories.items():
        if operator.ge(*age_range(schema, each)):
            raise ValueError(
                f"History {name!r} would be empty until the feedback delay has passed. Raise `newer_than`."
            )
    if spec and (schema, histories) != (spec.schema, spec.histories):
        raise ValueError(
            f"`spec` was made for {spec.schema} and history={spec.histories}. "
            "Pass spec.schema as the schema, and leave `history` out."
        )
    return histories


def content(
    spec: Spec,
    items: Mapping[str, Any],
    feedback: Sequence[Any],
    events: Mapping[str, Any],
    apply: Callable[[Callable[[Any], Any], Any], Any] = operator.call,
) -> Iterable[tuple[Any, int]]:
    """The digits that order tied events. Row order would be simpler, but a request could not reproduce it.

    The items come first. Events whose other digits a feedback delay hides are then alike in all that is left,
    so those digits cannot show in the order.
    """
    encodings = [*spec.encodings["items"].values(), *(each.feedback for each in spec.targets.values())]
    encodings += spec.encodings["events"].values()
    values = [*(items[name] for name in spec.encodings["items"]), *feedback]
    values += (events[name] for name in spec.encodings["events"])
    for encoding, each in zip(encodings, values, strict=True):
        yield apply(encoding.sort_key, each), encoding.key_bound


def pack(digits: Iterable[tuple[Any, int]]) -> list[Any]:
    """Packs int64 digits, each given with a bound above its values, into as few sort keys as fit.

    Keys are most significant first, as the digits are.
    """
    keys: list[Any] = []
    span = 2**63
    for values, bound in digits:
        span *= bound
        if span < 2**63:
            keys[-1] = keys[-1] * bound + values
        else:
            keys.append(values)
            span = bound
    return keys
