"""Carries a model over to a spec whose vocabularies have changed."""

import re

import numpy as np

from zoo.features import Vocabulary
from zoo.features.base import UNKNOWN
from zoo.models.ranker import Ranker
from zoo.spec import Spec


def grown(model: Ranker, spec: Spec) -> Ranker:
    """A copy with both optimisers' state. A new id starts as the unknown one, which is how it has scored so far."""
    copy = type(model).from_config({**model.get_config(), "spec": spec.to_json()})
    if model.compiled:
        copy.compile_from_config(model.get_compile_config())
    else:
        for each in (model, copy):
            each.compile()
    # The order of batches follows from the steps taken so far, so that another process can resume it.
    copy.training_record, copy.shuffle_seed = model.training_record, 0

    kept = [np.arange(table.shape[0]) for table in model.tables.embeddings]
    for number, (group, name) in enumerate(model.embedder.with_table):
        if isinstance(old := model.spec.encodings[group][name], Vocabulary):
            kept[number] = old.rows_kept_in(spec.encodings[group][name])
    tables = {id(table) for table in model.tables.embeddings}
    of_tables = tables | set(map(id, model.table_optimizer.variables))
    for old, new in zip(model.training_state(), copy.training_state(), strict=True):
        values = old.numpy()
        # An optimiser names its variables after their tables.
        if id(old) in of_tables and (named := re.search(r"table_(\d+)", old.name)):
            rows = kept[int(named[1])]
            fresh = np.repeat(values[None, UNKNOWN], new.shape[0], axis=0) if id(old) in tables else new.numpy()
            fresh[rows] = values[rows]
            values = fresh
        new.assign(values)
    return copy
