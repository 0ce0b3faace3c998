"""Times our models and the peers side by side, each in a process of its own. Run it on an idle machine.

python benchmarks/speed.py --peer-python peers/bin/python
"""

import argparse
import functools
import json
import shlex
import subprocess
import sys
import timeit
from pathlib import Path

import numpy as np
from machine import PEERS, describe_machine

RIVALS = {"DIN": ["deepctr din", "rechub din"], "BST": ["rechub bst"], "BSTDIN": ["deepctr bstdin"]}
LONG = "--history 1024 --blocks 4 --rows 8"
ABLATIONS = {
    "no time-position": {"time_position": False},
    "no mixing": {"mixing": "none"},
    "self-attention for mixing": {"mixing": "attention"},
    "no compression": {"compression": False},
}
RATE = "examples_per_second"
type Figures = dict[str, float]


@functools.cache
def run(python: str | Path, script: Path, line: str) -> Figures:
    finished = subprocess.run([python, script, *shlex.split(line)], capture_output=True, text=True, check=False)
    if finished.returncode:
        sys.exit(f"{script.name} {line} failed:\n{finished.stderr[-2000:]}")
    return json.loads(finished.stdout.splitlines()[-1])


def ours(line: str) -> Figures:
    return run(sys.executable, Path(__file__).with_name("time_model.py"), line)


def speed(figures: Figures) -> float:
    return figures.get(RATE) or 1 / figures["milliseconds"]


def fastest_peer(python: Path, task: str, rivals: list[str], options: str = "") -> Figures:
    lines = [f"{task} {rival} {options} {mode}" for rival in rivals for mode in ("", "--compiled")]
    return max((run(python, PEERS / "speed.py", line) for line in lines), key=speed)


@functools.cache
def peak_gigaflops() -> float:
    matrix = np.ones((2048, 2048), np.float32)
    return 2 * 2048**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=10)) / 1e9


def describe(figures: Figures) -> str:
    parts = [f"{figures[RATE]:,.1f} examples/s" if RATE in figures else f"{figures['milliseconds']:.1f} ms"]
    runtime_alone = "milliseconds" in figures and "peer" not in figures
    parts.append(f"{figures['peak_megabytes']:,} MB{' without Python libraries' * runtime_alone}")
    if "gigaflops" in figures:
        parts.append(f"{figures['gigaflops'] / peak_gigaflops():.0%} of peak")
        parts.append(f"first step {figures['first_step_seconds']:.0f} s")
    if "peer" in figures:
        parts.append(f"{figures['peer']} {figures['model']}{' compiled' * figures['compiled']}")
    return ", ".join(parts)


def show(title: str, figures: Figures, against: Figures) -> None:
    print(f"{title}: {speed(figures) / speed(against):.2f}x ({describe(figures)}; against {describe(against)})")
    for call in figures.keys() & {"evaluate", "predict"}:
        print(f"    {call}: {figures[call] / figures[RATE]:.2f}x as fast as training")


def training(python: Path) -> None:
    for name, rivals in RIVALS.items():
        theirs, usual = fastest_peer(python, "train", rivals), ours(f"train {name} --evaluate")
        show(f"{name}, one candidate", usual, theirs)
        show(f"{name}, five candidates", ours(f"train {name} --candidates 5"), theirs)
        million = ours(f"train {name} --items 1000000")
        show(f"{name}, a million items", million, fastest_peer(python, "train", rivals, "--items 1000000"))
        print(f"    its step takes {usual[RATE] / million[RATE]:.2f}x as long as with ten thousand")


def scoring(python: Path) -> None:
    for name, rivals in RIVALS.items():
        theirs = fastest_peer(python, "score", rivals, "--rows 500")
        show(f"{name}, scoring 500", ours(f"score {name} --rows 500"), theirs)
    options = "--history 1024 --rows 500"
    theirs = fastest_peer(python, "score", ["deepctr din"], options)
    show("CCFormer, scoring 500 at history 1,024", ours(f"score CCFormer --blocks 4 {options}"), theirs)
    print(f"DIN, scoring 2,000 at history 1,024: {describe(ours('score DIN --history 1024 --rows 2000'))}")


def long_history(python: Path) -> None:
    theirs = fastest_peer(python, "train", ["rechub hstu"], LONG)
    hstu = ours(f"train HSTU {LONG}")
    show("CCFormer against the peer's HSTU", ours(f"train CCFormer {LONG} --evaluate"), theirs)
    show("Our HSTU against the peer's", hstu, theirs)
    show("CCFormer against our HSTU", ours(f"train CCFormer {LONG} --evaluate"), hstu)
    for name, arguments in ABLATIONS.items():
        show(f"    {name}", ours(f"train CCFormer {LONG} --arguments '{json.dumps(arguments)}'"), hstu)


def growth(_: Path) -> None:
    for history in (256, 2048, 4096, 8192):
        print(f"CCFormer at {history:,}: {describe(ours(f'train CCFormer {LONG} --history {history}'))}")


def main() -> None:
    parts = {part.__name__: part for part in (training, scoring, long_history, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", type=Path, required=True, help="the interpreter that has the peers")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    print(f"{describe_machine()}; large float32 products reach {peak_gigaflops():.0f} GFLOP/s")
    for name in args.parts:
        parts[name](args.peer_python)


if __name__ == "__main__":
    main()
