PYTHON ?= python3
BIN := .venv/bin
CODE := workflow tests benchmarks examples docs $(wildcard results/published/*.py results/published/*/*.py)

INSTALL := $(BIN)/python -m pip install --quiet --constraint envs/tested.txt --editable
# One more worker than there are cores, since some tests mostly wait.
PYTEST := $(BIN)/pytest --numprocesses 3 --dist loadfile

.PHONY: demo setup compiled test test-long test-slurm test-slow test-lowest lint docs redraw benchmark

demo: .venv/.base
	@$(BIN)/genbounds run report --config preset=demo
	@echo "Next: source .venv/bin/activate, and follow docs/tutorials/figure.md"

setup: .venv/.installed

# The demo needs only genbounds itself.
.venv/.base: pyproject.toml envs/tested.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/.installed: .venv/.base
	$(INSTALL) '.[dev,slurm]'
	touch $@

# The tests start hundreds of processes, and none should have to compile the package.
compiled: setup
	@$(BIN)/python -m compileall -q workflow

test: compiled
	$(PYTEST)

test-long: compiled
	$(PYTEST) -m 'long and not slow'

test-slurm: compiled
	$(BIN)/pytest tests/workflow/test_slurm.py

test-slow: compiled
	$(PYTEST) -m slow

test-lowest:
	$(PYTHON) -m venv build/lowest
	build/lowest/bin/python -m pip install --quiet --constraint envs/lowest.txt --editable '.[dev]'
	build/lowest/bin/pytest --numprocesses 3 --dist loadfile -m 'not slow'

lint: setup
	$(BIN)/ruff check $(CODE)
	$(BIN)/ruff format --check $(CODE)
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakefmt --check Snakefile workflow/rules

docs: setup
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --builder html . build/site --conf-dir docs
	@echo "Open build/site/docs/index.html"

redraw: setup
	$(BIN)/python results/published/redraw.py

benchmark: setup
	$(INSTALL) '.[benchmark]'
	$(BIN)/python -m benchmarks $(ARGS)
