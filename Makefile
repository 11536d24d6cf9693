PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
DJANGO6 := .venv-django6
DJANGO6_VERSION := 6.1.4
# Each process takes whole files, in the order that tests/conftest.py gives them.
PYTEST := $(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder

.PHONY: bench chaos chaos-tools django6 install demo up test pytest quick bytecode lint format lock node chromium firefox screenshot reference signatures

install: $(INSTALLED)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "Fanout needs Python 3.11 or later. Name one, as in: make demo PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv==0.14.0

$(INSTALLED): $(BIN)/uv requirements.lock pyproject.toml
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -r requirements.lock -e .
	touch $@

# The same pins and this checkout on Django 6, which needs Python 3.12. tests/projects runs it.
django6: $(DJANGO6)/installed

$(DJANGO6)/installed: $(INSTALLED)
	$(BIN)/uv venv --quiet --clear $(DJANGO6) --python "$$($(BIN)/python -c \
		'from fanout_platform.local import conda; print(conda.install("python", "python 3.12.*"))')/bin/python"
	grep -v '^django==' requirements.lock > $(DJANGO6)/pins.txt
	$(BIN)/uv pip install --quiet --python $(DJANGO6) -c $(DJANGO6)/pins.txt \
		django==$(DJANGO6_VERSION) -e .
	touch $@

demo: install
	$(BIN)/fanout demo

up: install
	$(BIN)/fanout up

# The checks run beside the tests, since mypy alone would leave a core idle for a minute.
test: bytecode chromium firefox chaos-tools
	$(MAKE) --no-print-directory -j 2 lint pytest

pytest: bytecode django6 node
	$(PYTEST)

quick: bytecode
	$(PYTEST) -m quick -p no:schemathesis

# The tests start hundreds of processes. Under PYTHONDONTWRITEBYTECODE, each would compile Fanout.
bytecode: install
	$(BIN)/python -m compileall -q apps fanout_platform tests

# Installs Debian's packages, as root or through a sudo that asks for no password.
APT_INSTALL = [ "$$(id -u)" = 0 ] || as_root="sudo -n"; $$as_root apt-get update -qq && \
	$$as_root apt-get install -qq --no-install-recommends

# The browser tests use the system's Chromium, or the browser that CHROMIUM names.
chromium:
	@[ -n "$$CHROMIUM" ] || command -v chromium > /dev/null || { \
		$(APT_INSTALL) chromium > /dev/null; \
	} || echo "The browser tests need Chromium. Install it (sudo apt-get install chromium)," \
		"or set CHROMIUM to the path of Chrome or Chromium."

# Some of them also run in the system's Firefox, or the one that FIREFOX names.
firefox:
	@[ -n "$$FIREFOX" ] || command -v firefox-esr > /dev/null || command -v firefox > /dev/null || { \
		$(APT_INSTALL) firefox-esr > /dev/null; \
	} || echo "Some browser tests need Firefox. Install it (sudo apt-get install firefox-esr)," \
		"or set FIREFOX to its path."

# The tests use a published MCP server and the official client of MCP's Tasks extension.
node: tests/node/node_modules/installed

tests/node/node_modules/installed: tests/node/package-lock.json
	@command -v npm > /dev/null || { $(APT_INSTALL) nodejs npm > /dev/null; } || \
		echo "Some tests need Node: sudo apt-get install nodejs npm"
	cd tests/node && npm ci --silent --ignore-scripts --no-audit --no-fund
	touch $@

chaos-tools:
	@PATH="$$PATH:/usr/sbin"; command -v pgbouncer > /dev/null && command -v ip > /dev/null || { \
		$(APT_INSTALL) pgbouncer iproute2 > /dev/null; \
	} || echo "The chaos tests need PgBouncer and ip: sudo apt-get install pgbouncer iproute2"

chaos: install chaos-tools
	$(BIN)/python -m tests.chaos $(ARGS)

screenshot: install chromium
	$(BIN)/pytest --quiet tests/console/screenshots.py

bench: install
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c requirements.lock \
		-r benchmarks/requirements.txt
	$(BIN)/python benchmarks/compare.py $(ARGS)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format --quiet

reference: install
	$(BIN)/python -m fanout_apps.api.reference > docs/reference.md

signatures: install
	$(BIN)/python -m fanout_apps.api.signatures > fanout_platform/sdk/signatures.py

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra dev pyproject.toml -o requirements.lock
