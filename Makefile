PYTHON ?= python3
BIN := .venv/bin
CODE := workflow tests benchmarks examples docs $(wildcard results/published/*.py results/published/*/*.py)

.PHONY: demo setup test test-slurm test-slow test-lowest lint docs redraw benchmark

demo: setup
	@$(BIN)/genbounds run report --config preset=demo
	@echo "Next: source .venv/bin/activate, and follow docs/tutorials/figure.md"

setup: .venv/.installed

.venv/.installed: pyproject.toml envs/tested.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint envs/tested.txt --editable '.[dev,slurm]'
	touch $@

# One more worker than there are cores, since the Slurm tests mostly wait.
test: setup
	$(BIN)/pytest --numprocesses 3 --dist loadfile

test-slurm: setup
	$(BIN)/pytest tests/workflow/test_slurm.py

test-slow: setup
	$(BIN)/pytest --numprocesses 3 --dist loadfile -m slow

test-lowest:
	$(PYTHON) -m venv build/lowest
	build/lowest/bin/python -m pip install --quiet --constraint envs/lowest.txt --editable '.[dev]'
	build/lowest/bin/pytest --numprocesses 3 --dist loadfile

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
	$(BIN)/python -m pip install --quiet --constraint envs/tested.txt --editable '.[benchmark]'
	$(BIN)/python -m benchmarks $(ARGS)
