"""RankZoo: train, compare and serve rankers of user behaviour."""

import os

import lazy_loader

# TensorFlow reads these at its first operation, and then reuses its CPU memory. Otherwise each training step maps its
# large tensors afresh, and the page faults take a third of its time. The limit would be 64 GB if left out.
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(2**24))

# The names in __init__.pyi load on first use, so that `import zoo` and `zoo --help` do not wait for TensorFlow.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
