PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
ifeq ($(shell uname -sm),Linux x86_64)
export OLD_TENSORFLOW := $(CURDIR)/.venv/old/tensorflow
endif

.PHONY: demo test test-slow lint

demo: .venv/installed
	$(BIN)/zoo demo

test: .venv/installed $(OLD_TENSORFLOW)
	$(BIN)/pytest -n 2 --dist loadscope -m "not slow" --ignore tests/integration

test-slow: .venv/installed $(OLD_TENSORFLOW)
	$(BIN)/pytest -n 2 --dist loadscope -m slow --ignore tests/integration
	$(BIN)/pip install --quiet --editable ".[notebooks,spark]"
	$(BIN)/pytest -n 2 --dist loadscope tests/integration

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

# The tests load only its C++ library, so the wheel need not suit this Python.
$(CURDIR)/.venv/old/tensorflow: | .venv/installed
	$(BIN)/pip install --quiet --target .venv/old --no-deps --no-compile --python-version 3.12 tensorflow-cpu==2.19.1
