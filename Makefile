PYTHON ?= python3
BIN := .venv/bin
DEMO := build/demo
COUNT ?= 2000
SEED ?= 0

.PHONY: demo test crossing check docs bench clean

demo: .venv/runtime.stamp
	@mkdir -p $(DEMO)
	$(BIN)/howsure audit examples/predictions.csv
	@echo
	$(BIN)/howsure fit examples/predictions.csv -o $(DEMO)/repair.json
	@echo
	$(BIN)/howsure apply $(DEMO)/repair.json examples/later.csv -o $(DEMO)/repaired.csv
	@echo
	$(BIN)/howsure audit $(DEMO)/repaired.csv --prob prob_repaired --html $(DEMO)/report.html

test: .venv/dev.stamp
	$(BIN)/pytest

crossing: .venv/dev.stamp
	$(BIN)/python -m tests.crossing --count $(COUNT) --seed $(SEED)

check: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The peers pin old versions of each other, so they get an environment of their own.
bench: .venv-bench/peers.stamp
	.venv-bench/bin/python benchmarks/speed.py; missed=$$?; echo; \
	.venv-bench/bin/python benchmarks/breadth.py && exit $$missed

docs: .venv/docs.stamp
	PATH="$(abspath $(BIN)):$$PATH" zensical build --clean
	@echo "To read it: $(BIN)/python -m http.server --bind 127.0.0.1 -d build/site"

clean:
	rm -rf .venv .venv-bench build dist

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/runtime.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	@touch $@

.venv/docs.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[docs]'
	@touch $@

.venv/dev.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[dev]'
	@touch $@

.venv-bench/peers.stamp: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install -q -e . -r benchmarks/requirements.txt
	@touch $@
