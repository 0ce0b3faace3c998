"""The three real tasks."""

import subprocess
import sys
from pathlib import Path

from machine import PEERS

# Each task's `--history-of`. The other rows of movielens-next are sampled, and would tell a history of the future.
TASKS = {"kuairand": None, "movielens-liked": None, "movielens-next": "click"}
ROLES = {"user": "user_id", "item": "item_id", "time": "timestamp", "labels": ["click"], "item_features": ["category"]}


def write_task(task: str, folder: Path) -> Path:
    """The task's log, which is made if `folder` does not hold it yet."""
    file = folder / f"{task}.parquet"
    if not file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run([sys.executable, PEERS / "tasks.py", task, file], check=True, stdout=subprocess.DEVNULL)
    return file
