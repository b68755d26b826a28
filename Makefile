BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-hosts lint bench rehearse

demo: .venv/installed
	$(BIN)/hopgraph demo

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# Needs Linux namespaces, and SeaweedFS's `weed` on PATH or in $WEED.
test-hosts: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest tests/hosts

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/hadolint Dockerfile

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks $(if $(filter-out 0,$(QUICK)),--quick) $(if $(ROWS),'$(ROWS)')

rehearse:
	python=$$(sh deploy/find_python.sh) && "$$python" deploy/rehearse.py

# An environment of another Python version cannot be upgraded in place, so it is cleared.
.venv/installed: setup.cfg constraints.txt .python-version
	@python=$$(sh deploy/find_python.sh) && "$$python" -m venv .venv \
		$$(test -d ".venv/lib/python$$(cat .python-version)" || echo --clear)
	@echo "Installing Beam, Ray and PyTorch. This takes a few minutes, once."
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[dev]'
	touch $@
