PYTHON ?= python3

.PHONY: demo test docs

demo: .venv-demo/installed
	.venv-demo/bin/python examples/demo.py

test: .venv-test/installed
	.venv-test/bin/python -m pytest -n 2 --dist worksteal $(PYTEST_ARGS)

docs: .venv-test/installed
	.venv-test/bin/mkdocs build

.venv-demo/installed: EXTRAS = estimators,plot
.venv-test/installed: EXTRAS = dev

.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile --editable ".[$(EXTRAS)]"
	touch $@
