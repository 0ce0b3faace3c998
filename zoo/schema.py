"""What the user states about a log: the role of each column, and the histories to build."""

import collections
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from zoo.arguments import Duration, require_column, require_count, require_share, require_zone, to_seconds
from zoo.configs import Storable
from zoo.features import Calendar, Category, Cross, Feature, Hashed, Numeric, Tags, Vector
from zoo.labels import Label

TIME_UNITS = ("s", "ms", "us", "ns")
DEFAULT_HISTORY = 200
MAX_HISTORY = 65_536
MAX_CANDIDATES = 100_000
_LISTS = ("user_features", "item_features", "context_features", "candidate_features", "event_features")

type Features = Sequence[str | Feature | Cross]


@dataclass(frozen=True)
class Negatives(Storable):
    """Items to draw as negatives, for a log that holds positives only.

    Args:
        count: How many for each row with a positive label.
        by: "popularity" draws in proportion to an item's rows in the same period, and "uniform" draws the
            period's items equally.
        seed: Equal seeds give equal draws.
    """

    count: int = 4
    by: str = "popularity"
    seed: int = 0

    def __post_init__(self) -> None:
        require_count("count", self.count, 1000)
        if self.by not in ("popularity", "uniform"):
            raise ValueError(f"`by` must be 'popularity' or 'uniform'. Received: by={self.by!r}")


@dataclass(frozen=True, kw_only=True)
class Schema(Storable):
    """The role of each column in a log that has one row per impression.

    A bare name is a category, whatever its dtype. Columns that are not named are ignored.

    Args:
        user: The user's id: a name, a `Category` or a `Hashed`.
        item: The id of the item shown, likewise.
        time: When it was shown: Unix time, a datetime, or text.
        labels: The feedback to predict: names of 0/1 columns, `Label`s, or `Numeric`s.
        user_features: What is known of the user at the request.
        item_features: What is known of an item, as a candidate and in a history.
        context_features: What is known of the request, such as the page or the `Hour`.
        candidate_features: What varies by user and item and is known at the request, such as a price.
        event_features: What is known only afterwards, such as watch time. It enters histories alone.
        request: A request id, if the log has one. Otherwise the rows that share their user, time,
            user features and context are one request.
        weight: A column of weights for the loss and the metrics.
        negatives: For a log of positives only: how many negatives to draw for each, or a `Negatives`.
        logged_negatives: If the log kept only a share of the rows without a positive label, that share.
        feedback_delay: How long labels and event features take to reach a request in production.
        time_unit: "s", "ms", "us" or "ns". Needed only if times are numbers and not plausible Unix times.
        time_zone: The zone of times that carry none, such as "Asia/Shanghai".

    Example:
        >>> schema = Schema(user="user", item="item", time="time", labels=["click"], item_features=[Numeric("price")])
        >>> list(schema.features["items"])
        ['item', 'price']
    """

    user: str | Category | Hashed
    item: str | Category | Hashed
    time: str
    labels: Sequence[str | Label | Numeric]
    user_features: Features = ()
    item_features: Features = ()
    context_features: Features = ()
    candidate_features: Features = ()
    event_features: Features = ()
    request: str | None = None
    weight: str | None = None
    negatives: int | Negatives | None = None
    logged_negatives: float = 1.0
    feedback_delay: Duration = 0.0
    time_unit: str | None = None
    time_zone: str | None = None

    def __post_init__(self) -> None:
        settle = functools.partial(object.__setattr__, self)
        for role in ("labels", *_LISTS):
            given = getattr(self, role)
            settle(role, (given,) if isinstance(given, str | Storable) else tuple(given or ()))
        settle("feedback_delay", to_seconds("feedback_delay", self.feedback_delay))
        if not isinstance(self.negatives, Negatives | None):
            settle("negatives", Negatives(self.negatives))
        if self.time_unit not in (None, *TIME_UNITS):
            raise ValueError(f"`time_unit` must be one of {TIME_UNITS}. Received: time_unit={self.time_unit!r}")
        require_zone(self.time_zone)
        require_share("logged_negatives", self.logged_negatives)
        self._check_roles()
        self._check_negatives()

    @functools.cached_property
    def features(self) -> dict[str, dict[str, Feature]]:
        """The features by name, in four groups.

        A request has one `profile`, which starts with the user's id. Candidates and events both have `items`,
        which start with the item's id. Then there are the `candidates`' own features, and the `events`' own.
        """
        return {group: {each.name: each for each in features} for group, features in self._groups().items()}

    @functools.cached_property
    def targets(self) -> dict[str, Label | Numeric]:
        """The labels by name."""
        labels = [each if isinstance(each, Label | Numeric) else Label(each) for each in self.labels]
        return {label.name: label for label in labels}

    @functools.cached_property
    def binary(self) -> list[int]:
        """The places of the yes-or-no labels."""
        return [place for place, label in enumerate(self.targets.values()) if isinstance(label, Label)]

    @property
    def crosses(self) -> list[Cross]:
        return [each for role in _LISTS for each in getattr(self, role) if isinstance(each, Cross)]

    @property
    def user_id(self) -> Feature:
        return next(iter(self.features["profile"].values()))

    @property
    def item_id(self) -> Feature:
        return next(iter(self.features["items"].values()))

    def _groups(self) -> dict[str, list[Feature]]:
        given: dict[str, Sequence[Any]] = {
            "profile": (self.user, *self.user_features, *self.context_features),
            "items": (self.item, *self.item_features),
            "candidates": self.candidate_features,
            "events": self.event_features,
        }
        return {
            group: [
                each if isinstance(each, Feature) else Category(each) for each in listed if not isinstance(each, Cross)
            ]
            for group, listed in given.items()
        }

    def _check_roles(self) -> None:
        for role, given in (("user", self.user), ("item", self.item)):
            if type(given) not in (str, Category, Hashed):
                raise ValueError(f"`{role}` must be a column's name, a Category or a Hashed. Received: {given!r}")
        if not self.labels:
            raise ValueError("The schema has no label. Name the column to predict, as in labels=['click'].")
        if len(self.targets) < len(self.labels):
            raise ValueError(f"Two labels share a name in {list(self.labels)}. Give each its own.")
        groups = self._groups()
        beforehand = [*groups["profile"], *groups["items"], *groups["candidates"]]
        outcomes = {label.column for label in self.targets.values() if label.column}
        others = [self.time, *([self.request] if self.request else [])]
        for name in others:
            require_column(name)
        # Whatever is known afterwards may also be an event feature. No feature of a row may be its own label.
        for names in (
            [*(each.name for each in beforehand), *outcomes, *others],
            [each.name for each in groups["events"]],
        ):
            for name, count in collections.Counter(name.strip().casefold() for name in names).items():
                if count > 1:
                    raise ValueError(f"Column {name!r} has {count} roles in the schema. Name it once.")
        for feature in (*groups["items"], *groups["candidates"]):
            if isinstance(feature, Calendar):
                raise ValueError(f"{feature} belongs in context_features or event_features. Move it there.")
        crossable = [each.name for each in beforehand if not isinstance(each, Tags | Vector)]
        for cross in self.crosses:
            if unknown := [name for name in cross.features if name not in crossable]:
                raise ValueError(f"A Cross names {unknown[0]!r}. Add that feature to the schema, or use {crossable}.")

    def _check_negatives(self) -> None:
        if (self.negatives or self.logged_negatives < 1) and not self.binary:
            raise ValueError("Negatives need a yes-or-no label. Add one, such as zoo.Label('seen', always=True).")
        if self.negatives and self.logged_negatives < 1:
            raise ValueError("Negatives are either drawn or logged. Leave out `negatives` or `logged_negatives`.")
        if self.negatives and (own := list(self.features["candidates"])):
            raise ValueError(
                f"A drawn negative has no value for the candidate features {own}, which would give it away. "
                "Leave them out, or log real negatives."
            )


@dataclass(frozen=True)
class History(Storable):
    """A user's latest events before a request, each with its feedback.

    Args:
        length: The most events to keep.
        where: Keep only the events that got this label, such as "click".
        newer_than: Keep only the events of at most this age: seconds, a timedelta, or text such as "7d".
        older_than: Keep only the events of more than this age.
    """

    length: int
    where: str | None = None
    newer_than: Duration | None = None
    older_than: Duration = 0.0

    def __post_init__(self) -> None:
        require_count("length", self.length, MAX_HISTORY)
        older = to_seconds("older_than", self.older_than)
        newer = None if self.newer_than is None else to_seconds("newer_than", self.newer_than)
        if newer is not None and newer <= older:
            raise ValueError(
                f"No event is newer than {self.newer_than!r} and older than {self.older_than!r}. Swap them."
            )
        for name, value in (("length", int(self.length)), ("older_than", older), ("newer_than", newer)):
            object.__setattr__(self, name, value)


type HistoryArgument = int | History | Mapping[str, int | History]


def named_histories(history: HistoryArgument, schema: Schema) -> dict[str, History]:
    """Brings every way of writing `history=` to one form."""
    given = history if isinstance(history, Mapping) else {"history": history}
    if not given:
        raise ValueError("`history` is empty. Give at least one, as in history={'recent': 50}.")
    histories = {str(name): each if isinstance(each, History) else History(each) for name, each in given.items()}
    labels = [name for name, label in schema.targets.items() if isinstance(label, Label)]
    for each in histories.values():
        if each.where not in (None, *labels):
            raise ValueError(f"History(where={each.where!r}) names no yes-or-no label. Use one of {labels}.")
    return histories
