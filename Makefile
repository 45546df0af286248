define _HELP
Targets
  reproduce-tableN, reproduce-figureN   train what is missing, then print and write the result
  reproduce-all                         every table, figure and control of both papers
  reproduce-controls                    the experiments that neither paper ran
  reproduce-agreement                   both Table 2s on the 8 seeds that a default run is compared with
  reproduce-learning                    small-scale evidence that each pixel script learns
  reproduce-baselines                   our baselines against published curves (for a GPU)
  reproduce-sensitivity                 the pendulum under each choice that its paper leaves open
  reproduce-released                    the pendulum with its authors' released settings
  reproduce-intervention                our own test of whether clustering makes an agent generalise
  reproduce-drac, reproduce-laptop      baselines for your own method: DrAC, and a laptop's PPO
  verify                                check the recorded results, in a few minutes
  doctor                                check this machine and its GPU, and print each script's speed
  export FILE=…, import FILE=…          move measurements between results folders
  list                                  every target
  plan TARGET=table2                    a target's jobs, their cost, and what each claim could show
  plan TARGET=table2 HOURS=48           the games and seeds that fit in that time
  plan TARGET="sweep mine.py"           a sweep's jobs and their cost; also SCALE=laptop or standard
  report                                one HTML page from the measurements that exist
  audit                                 check the papers' arithmetic, and their scores against blind play
  test, test-all                        the quick tests; those, and then the slow ones
  lint, bench
  docker-build, docker-TARGET           the same targets in the image, with or without a GPU
  docker-shell                          a shell in the image, with this folder mounted and writable

Variables
  SCALE      smoke, quick (default), mini, core or paper
  PAPER      distill or cssc, where both have the target
  GAMES      only these games, such as GAMES="bigfish, pong"
  SEEDS      how many seeds, or which, such as 4-5
  BUDGET     a fraction of the scale's steps
  JOBS       jobs at once (default: one for each core)
  DEVICE     auto (default), cpu or cuda
  EXECUTOR   local (default) or slurm
  PROFILE    a Snakemake profile's folder
  MINUTES    the longest time that a Slurm job asks for (default: 1440), or the doctor takes (6)
  PRECISION  of new pixel runs: auto (the scale's; default), bfloat16 or float32
  COMPILE    1 passes --compile to the runs on pixels
  SWEEPS     the names of the sweeps that an export holds too
  RESULTS    where everything goes (default: results)
  PYTHON     what sets up .venv (default: python3)
  TORCH_INDEX  an index with another build of PyTorch, such as its CPU or CUDA 12.6 build
  DOCKER     docker (default) or podman
  BASE       the image's base
  PORT       where docker-shell's TensorBoard is on this machine (default: 6006)
endef

# These reach the commands through the environment, so that neither make nor a shell reads them.
_VARIABLES := SCALE PAPER GAMES SEEDS BUDGET JOBS DEVICE EXECUTOR PROFILE MINUTES PRECISION COMPILE RESULTS TARGET FILE SWEEPS HOURS
$(foreach v,$(_VARIABLES),$(eval override $(v) := $$(value $(v))))
export _HELP $(_VARIABLES)
# For each of these options whose variable is set, such as scale: "--scale=$SCALE".
_flag = $${$(1):+"--$(2)=$$$(1)"}
_flags = $(foreach v,$(1),$(call _flag,$(shell echo $(v) | tr a-z A-Z),$(v)))
_SCOPE := scale games seeds budget
_WHERE := jobs device executor profile minutes
_COMPILE = $(if $(filter-out 0 1,$(COMPILE)),$(error COMPILE must be 1 or 0),$(if $(filter 1,$(COMPILE)),--compile))

PYTHON ?= python3
DOCKER ?= docker
IMAGE ?= action-clusters
# The image sets _VENV to its own environment, and empties _READY, since that one is read-only.
_VENV ?= .venv
_BIN := $(_VENV)/bin
_READY ?= $(_VENV)/.ready
# With exec, the SIGTERM that make passes on reaches the command itself.
_REPRODUCE := exec $(_BIN)/python -m reproduce

.PHONY: help setup list plan report audit verify doctor export import test test-all lint bench docker-build docker-shell
help:
	@printf '%s\n' "$$_HELP"

setup: $(_READY)

# The constraints are CUDA 13's libraries, which another build of PyTorch would clash with.
export TORCH_INDEX
$(_VENV)/.pinned: requirements.txt constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("error: needs Python 3.11 or later; name one with PYTHON=")'
	@echo "setting up $(_VENV), which takes a few minutes"
	@$(PYTHON) -m venv $(_VENV)
	@$(_BIN)/python -m pip install --quiet --requirement requirements.txt \
	  $(if $(TORCH_INDEX),--extra-index-url "$$TORCH_INDEX",--constraint constraints.txt)
	@touch $@

$(_VENV)/.ready: $(_VENV)/.pinned pyproject.toml
	@$(_BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	@touch $@

reproduce-%: export _NAME = $*
reproduce-%: $(_READY)
	@test -z "$$HOURS" || { echo "error: HOURS goes with make plan, which prints the command to run" >&2; exit 1; }
	@$(_REPRODUCE) run "$$_NAME" --install-qt $(_COMPILE) $(call _flags,paper $(_SCOPE) $(_WHERE) precision results)

plan: $(_READY)
	@$(_REPRODUCE) plan "$$TARGET" $(_COMPILE) $(call _flags,paper $(_SCOPE) $(_WHERE) precision hours results)

report: $(_READY)
	@$(_REPRODUCE) $@ $(call _flags,$(_SCOPE) device executor results)

list audit verify: $(_READY)
	@$(_REPRODUCE) $@

doctor: $(_READY)
	@$(_REPRODUCE) doctor --install-qt $(call _flags,device minutes results)

# SWEEPS is a list of names, which the shell splits but does not expand.
export: _MORE = $${SWEEPS:+--sweeps $$SWEEPS}
import export: $(_READY)
	@test -n "$$FILE" || { echo "error: $@ needs a file: make $@ FILE=lab.json.gz" >&2; exit 1; }
	@set -f; $(_REPRODUCE) $@ $(_MORE) $(call _flags,results) -- "$$FILE"

test: $(_READY)
	@$(_BIN)/python -m reproduce.runner.qt
	$(_BIN)/python -m pytest -q -n 2 --dist worksteal -m "not slow"

test-all: test
	$(_BIN)/python -m pytest -q -n 2 --dist worksteal -m slow

lint: $(_READY)
	$(_BIN)/python -m ruff check
	$(_BIN)/python -m ruff format --check
	$(_BIN)/python -m mypy
	$(_BIN)/hadolint Dockerfile

bench: $(_READY)
	@$(_BIN)/python -m reproduce.runner.qt
	@$(_BIN)/python -m tests.benchmarks $(call _flags,device results)

export DOCKER IMAGE BASE
docker-build:
	@./container build

_PASSED := $(addprefix --env ,$(filter-out RESULTS,$(_VARIABLES)) OMP_NUM_THREADS NVIDIA_TF32_OVERRIDE)
docker-shell: docker-build
	@exec ./container shell $(_PASSED)

docker-%: export _NAME = $*
docker-%: docker-build
	@exec ./container run $(_PASSED) -- "$$IMAGE" make "$$_NAME"
