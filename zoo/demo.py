"""The whole job, on a simulated log."""

from pathlib import Path

from zoo import serving
from zoo.comparison import compare
from zoo.datasets import simulate
from zoo.metrics import auc
from zoo.models import BST, BSTDIN, CCFormer
from zoo.preparation import prepare


def run_demo(folder: Path) -> None:
    """Prepares, compares, exports, serves and scores, leaving the files in `folder`."""
    log, schema = simulate()
    data = prepare(log, schema, history=32)
    print(f"1. Prepared {len(log):,} simulated impressions of {log['user_id'].nunique():,} users.", flush=True)

    print("2. Comparing BST, BST+DIN and CCFormer.", flush=True)
    report = compare(data, [BST, BSTDIN, CCFormer], epochs=4)
    report.save(folder)
    test = log.loc[data.test.index]
    best = ", ".join(f"{name} {auc(test[name].to_numpy(), test[f'{name}_probability']):.4f}" for name in schema.targets)
    print(f"\n{report!r}\nThe true probabilities' test AUC, which no model can expect to pass: {best}\n")

    version = serving.export(report.models[report.winner], folder / "served" / "ranker")
    print(f"3. Exported {report.winner} as version {version.name}.")

    click = test[test["click"] == 1].iloc[-1]
    user = {name: click[name] for name in schema.features["profile"]}
    history = log[log["user_id"] == click["user_id"]]
    candidates = log[list(schema.features["items"])].drop_duplicates()
    with serving.Server(version.parent, port=0) as server, serving.Client(server.address, server.name) as client:
        scores = client.score(user=user, history=history, candidates=candidates, time=click["timestamp"] + 60)
    print(
        f"4. Ranked {len(candidates)} items over gRPC on {server.address}, for user {click['user_id']}, "
        f"a minute after a click in category {click['category']}:\n"
    )
    print(candidates.join(scores).nlargest(8, "click").to_string(index=False, float_format="%.3f"))
