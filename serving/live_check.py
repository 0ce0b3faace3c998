"""Holds a running server to the scores that its model was exported with."""

import numpy as np

from zoo.serving.dialogue import Dialogue, Steps
from zoo.serving.findings import Findings
from zoo.serving.manifest import read_manifest, tolerances
from zoo.serving.signature import SELF_TEST
from zoo.serving.warm_up import Example


def check_server(dialogue: Dialogue) -> Steps[Findings]:
    """The export itself tells what to ask and what to expect, so no file is needed."""
    version, stored = yield from dialogue.predict(SELF_TEST, {"rows": np.zeros(1, np.int64)})
    manifest = read_manifest(stored["manifest"][0])
    examples = list(map(Example.from_record, stored["examples_bytes"][0]))
    findings = Findings(f"{dialogue.subject}, version {version}: {manifest['model']['class']} of {manifest['created']}")
    with findings.about("It gives its schema"):
        yield from dialogue.describe(version)
    with findings.about("It gives the model's scores for the warm-up requests") as notes:
        gaps: list[float] = []
        for example in examples:
            _, served = yield from dialogue.predict(example.signature, example.inputs, version)
            if fault := example.fault(served, tolerances(manifest, maybe_gpu=True)):
                raise ValueError(fault)
            gaps += example.gaps(served).values()
        notes.append(f"The largest difference is {max(gaps):.1e}.")
    # No faulty request is sent: on a batching server it would fail the real ones in its batch.
    return findings
