# Each target sets up what it needs in $(VENV).
PYTHON ?= python3
VENV ?= .venv
WORKERS ?= 3
BIN := $(VENV)/bin

.PHONY: demo test lint clean

demo: $(VENV)/installed
	rm -rf build/demo
	$(BIN)/sos-exec run examples/hello.yaml -o build/demo
	cat build/demo/gather/all.txt
	$(BIN)/sos-exec status build/demo
	$(BIN)/sos-exec report build/demo -o build/demo/report.html

# Tests on real hosts need root and `testbed/cluster install`, and are skipped otherwise.
test: $(VENV)/installed-test
	$(BIN)/pytest --numprocesses=$(WORKERS) --dist=worksteal $(ARGS)

lint: $(VENV)/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf $(VENV) build dist *.egg-info

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

# With one of the extras.
$(VENV)/installed-%: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@ $(VENV)/installed
