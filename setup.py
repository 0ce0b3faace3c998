"""Installs the top-level folders as subpackages of `zoo`. All else is in pyproject.toml."""

from setuptools import setup

MAPPED = {f"zoo.{folder}": folder for folder in ("layers", "models", "serving")}

setup(
    packages=["zoo", "zoo.comparison", "zoo.datasets", "zoo.features", *MAPPED],
    package_dir={"zoo": "zoo", **MAPPED},
    package_data={
        "zoo": ["py.typed", "*.pyi"],
        "zoo.comparison": ["*.jinja"],
        "zoo.datasets": ["*.toml"],
        "zoo.serving": ["*.jinja"],
    },
)
