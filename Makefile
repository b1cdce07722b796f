# Each target sets up all that it needs, under $(WORK).
PYTHON ?= python3
WORK ?= .tox
JOBS ?= 2

# The Pythons that tox.ini names.
PYTHONS = 3.10 3.11 3.14
TOX = PATH="$$(cd "$(WORK)" && pwd)/_pythons/bin:$$PATH" "$(WORK)/_tox/bin/tox" --workdir "$(WORK)"

.PHONY: demo test test-floors bench pythons clean

# make demo [FOLDER=photos]
demo: $(WORK)/_demo/ready
	"$(WORK)/_demo/bin/python" examples/train_torch.py $(if $(FOLDER),"$(FOLDER)")

# make test [ENVS=core,lint]
test: $(WORK)/_tox/ready pythons
	$(TOX) run-parallel --parallel $(JOBS) --parallel-no-spinner $(if $(ENVS),-e $(ENVS))

# make test-floors
test-floors: $(WORK)/_tox/ready pythons
	$(TOX) run-parallel --parallel $(JOBS) --parallel-no-spinner -m floors

# make bench ARGS="photos [--workloads train ...]" [FFCV=1]
bench: $(WORK)/_tox/ready pythons $(if $(FFCV),$(WORK)/_ffcv/ready)
	$(TOX) run -m bench -- $(ARGS) $(if $(FFCV),--ffcv-python "$$(cd "$(WORK)" && pwd)/_ffcv/bin/python")

pythons:
	@for version in $(PYTHONS); do tools/link-python $$version "$(WORK)/_pythons" || exit; done

clean:
	rm -rf "$(WORK)"

$(WORK)/_tox/ready: Makefile
	$(PYTHON) -m venv --clear "$(@D)"
	"$(@D)/bin/pip" install --quiet "tox>=4.30"
	touch "$@"

$(WORK)/_ffcv/ready: tools/install-ffcv
	rm -rf "$(@D)"
	tools/install-ffcv "$(@D)"
	touch "$@"

# An older pip fails on a cut download, and DALI is 400 MB.
$(WORK)/_demo/ready: packages/core/pyproject.toml packages/torch/pyproject.toml tools/constraints.txt
	$(PYTHON) -m venv --upgrade-deps "$(@D)"
	"$(@D)/bin/pip" install --no-compile -c tools/constraints.txt -e packages/core -e packages/torch
	touch "$@"
