"""The tensors that a retriever's export takes and returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from zoo.arguments import require_count
from zoo.features import Tags
from zoo.features.base import MISSING
from zoo.features.tags import JOINER
from zoo.schema import MAX_CANDIDATES
from zoo.serving.request_table import Rows
from zoo.serving.signature import CANDIDATE_COUNT, Encoded, Port, Signature

RETRIEVER = "retriever"  # its name on a server
EXCLUDE_SEEN, RETRIEVAL_SCORE = "exclude_seen", "retrieval_score"


@dataclass(frozen=True)
class RetrievalSignature(Signature):
    """A ranker's, with the candidates' item ports as outputs. `candidate_count` asks for so many of them."""

    fixed: ClassVar[dict[str, str]] = Signature.fixed | {EXCLUDE_SEEN: "B"}
    needs: ClassVar[frozenset[str]] = frozenset({"user", "history", "count", "exclude_seen"})
    kind: ClassVar[str] = "retriever"

    @property
    def sent(self) -> tuple[Port, ...]:
        return tuple(port for port in self.ports if port.part != "candidates")

    @property
    def returned(self) -> list[Port]:
        return [port for port in self.ports if (port.part, port.group) == ("candidates", "items")]

    def encode(  # type: ignore[override]
        self, user: Mapping[str, Any], history: Rows | None, count: int, exclude_seen: bool, time: Any = None
    ) -> Encoded:
        require_count("count", count, MAX_CANDIDATES)
        asked = {CANDIDATE_COUNT: count, EXCLUDE_SEEN: bool(exclude_seen)}
        return Encoded(self._arrays(user, history, time, asked), pd.RangeIndex(count))

    def decode(self, outputs: Mapping[str, Any], request: Encoded, row: int = 0) -> pd.DataFrame:
        """The items, best first, in the log's own columns."""
        count = outputs[CANDIDATE_COUNT][row]
        columns = {port.feature: self._cells(port, outputs[port.name][row, :count]) for port in self.returned}
        return pd.DataFrame(columns | {RETRIEVAL_SCORE: outputs[RETRIEVAL_SCORE][row, :count]})

    def _cells(self, port: Port, values: np.ndarray) -> Any:
        if port.wire.dtype == "string":
            texts = [each.decode() for each in values]
            if isinstance(self.schema.features["items"][port.feature], Tags):
                return [text.split(JOINER) if text else [] for text in texts]
            return pd.array([text or None for text in texts], "str")
        if port.wire.shape:
            return [None if np.isnan(vector).all() else vector for vector in values]
        missing = values == MISSING[port.wire.dtype]
        return pd.arrays.IntegerArray(values.copy(), missing) if missing.any() else values
