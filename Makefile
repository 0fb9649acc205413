PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test test-slow lint docs notebook wheel-check

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py

# One thread per test process: the test models are too small to gain from more.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 -m "not slow"

test-slow: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 -m slow

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# From scratch each time, since Sphinx warns only about the pages that it reads again.
docs: $(INSTALLED)
	rm -rf build/docs
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs

# A copy is run, so that the notebook in git stays free of outputs.
notebook: $(INSTALLED)
	mkdir -p build
	cp examples/first_steps.ipynb build/
	OMP_NUM_THREADS=1 $(BIN)/jupyter-execute --inplace --timeout 300 build/first_steps.ipynb

wheel-check:
	bash .ci/check-install

$(INSTALLED): pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e ".[dev]"
	touch $@
