"""RankZoo: train, compare and serve rankers of user behaviour."""

import lazy_loader

# The names in __init__.pyi load on first use, so that `import zoo` and `zoo --help` do not wait for TensorFlow.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
