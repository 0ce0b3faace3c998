"""Runs a script as two workers, each with its number appended to the last argument. Linux only.

TensorFlow's workers listen on every interface, so they get a network of their own that has loopback alone.
"""

import ctypes
import fcntl
import json
import os
import signal
import socket
import struct
import subprocess
import sys

SET_FLAGS, UP, ON_PARENTS_DEATH = 0x8914, 1, 1


def main():
    os.unshare(os.CLONE_NEWNET | (os.CLONE_NEWUSER if os.geteuid() else 0))
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))

    *command, last = sys.argv[1:]
    cluster = {"worker": ["127.0.0.1:7000", "127.0.0.1:7001"]}
    workers = [
        subprocess.Popen(
            [sys.executable, *command, f"{last}{index}"],
            env=os.environ
            | {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})},
            preexec_fn=lambda: ctypes.CDLL(None).prctl(ON_PARENTS_DEATH, signal.SIGKILL),
        )
        for index in range(2)
    ]
    sys.exit(any(os.wait()[1] for _ in workers))


if __name__ == "__main__":
    main()
