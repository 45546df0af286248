"""One record for each training script: all that `reproduce` needs to know of it."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from algos import (
    c51_pendulum_madelon,
    distill_amn,
    distill_gym,
    distill_pendulum_madelon,
    ppo_cssc,
    ppo_cssc_gym,
    rainbow_cssc,
    rainbow_expert,
)
from analysis.networks.rebuild import base_script
from analysis.runs import versions
from reproduce.migrations import released
from reproduce.model.frozen import Module, freeze, write_copy
from reproduce.model.request import game_name

# The flags that change nothing in what a run learns.
NOT_SETTINGS = ppo_cssc.NOT_SETTINGS | released.NOT_SETTINGS


def mode_of(env_id: str) -> str:
    return env_id.removeprefix(game_name(env_id))


def defaults_of(args_class: Any) -> dict[str, Any]:
    """Of each flag that affects the result, as JSON has them. A required flag's is None."""
    defaults = {}
    for flag in fields(args_class):
        if flag.name not in NOT_SETTINGS:
            defaults[flag.name] = None if flag.default is MISSING else flag.default
    return dict(json.loads(json.dumps(defaults, default=str)))


@dataclass(frozen=True, eq=False)
class Script:
    """The functions among its fields take the script's `Args`."""

    module: ModuleType
    domain: Literal["pendulum", "pixels", "gymnasium"]
    role: Literal["expert", "student", "agent"]  # An agent is one that CSSC can be added to.
    family: str  # Runs of one family are set beside the same blind play.
    teacher: str = ""  # The script that trains a student's experts.
    original: str = ""  # Its name, or for an edited copy that of the script which was copied.
    source: bytes = b""  # As it was imported, so that a later edit reaches no job.
    imports: tuple[Module, ...] = ()  # The user's modules that it and its tasks import.

    # What it plays. A student plays what its experts did.
    task: Callable[[Any], dict[str, Any]] | None = None  # On pixels; blind play takes the same.
    levels: Callable[[Any], Iterable[int]] = lambda args: ()
    repetitions: Callable[[Any], int] = lambda args: 1
    tests_itself: bool = False  # On Procgen's unseen levels. Otherwise a measurement plays them.

    # What it costs.
    has_replay: bool = True  # Otherwise it learns from rollouts, and has no warm-up.
    saves_states: bool = False
    switches: tuple[str, ...] = ()  # The flags that make another kind of run when they are on.

    # What names its runs. A name leaves out the flags that are off, and those at these values,
    # which the script had before they were flags.
    omitted: Mapping[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return str(self.module.Args.algorithm)

    @property
    def file(self) -> Path:
        return Path(str(self.module.__file__))

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return defaults_of(self.module.Args)

    @property
    def version(self) -> int | None:
        """None for a copy of a script from before `VERSION`."""
        return getattr(base_script(self.module), "VERSION", None)

    @cached_property
    def base(self) -> "Script":
        """The script that has `train`: this one, or the one that a method imports."""
        if (module := base_script(self.module)) is self.module:
            return self
        frozen = [each.source for each in self.imports if each.name == module.__name__]
        source = frozen[0] if frozen else Path(str(module.__file__)).read_bytes()
        return replace(self, module=module, source=source)

    @property
    def method(self) -> str:
        """For a method, its file's name, as far as that is safe in a folder's. Else empty."""
        return "" if self.base is self else re.sub(r"\W+", "_", self.file.stem, flags=re.ASCII)[:60]

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.source).hexdigest()

    @cached_property
    def checksums(self) -> dict[str, str]:
        """Of its files, under the names that a run's config.json gives them."""
        modules = {module.name: module.sha256 for module in self.imports}
        return modules | {"__main__": self.sha256, "script": self.base.sha256}

    @cached_property
    def edit(self) -> str:
        """A digest of its code. Empty for one of our scripts, which counts as its `version`."""
        code = versions.code_digest(self.source)
        if self.base is not self:
            methods = versions.TABLE["methods"].items()
            labels = {entry["digest"]: versions.method_label(name) for name, entry in methods}
            return f"{labels.get(code, code)} on {self.base.edit or f'version {self.version}'}"
        ours = [versions.TABLE["scripts"].get(self.name), *released.script_entry(self.name, "code")]
        return "" if code in ours else code

    @cached_property
    def unedited(self) -> "Script":
        """One of our scripts or methods, as the table of versions has it."""
        script, edit = replace(self), ""
        if self.base is not self:
            edit = f"{versions.method_label(self.file.stem)} on version {self.version}"
        vars(script)["edit"] = edit
        return script

    def frozen(self, results: Path) -> Path:
        """The file that jobs run, among copies of its code that stay in the results folder."""
        file = write_copy(versions.kept_script(results, self.name, self.sha256), self.source)
        if not self.imports:
            return file
        return freeze([Module("__script__", self.file, self.source), *self.imports], results)

    def frozen_source(self, results: Path) -> Path:
        """Among those copies, that of the script or method itself."""
        file = self.frozen(results)
        return file.with_name("__script__.py") if self.imports else file


def procgen_levels(args: Any) -> range:
    if not args.num_levels:
        return range(0)
    return range(args.start_level, args.start_level + args.num_levels)


ATOMS = {"n_atoms": 51, "v_min": -10, "v_max": 10}

RECORDS = [
    Script(
        c51_pendulum_madelon,
        domain="pendulum",
        role="expert",
        family="pendulum",
        levels=lambda args: args.levels,
        repetitions=lambda args: args.repetitions,
        switches=("joint",),
        omitted=ATOMS | {"start_e": 1.0, "exploration_fraction": 0.0},
    ),
    Script(
        distill_pendulum_madelon,
        domain="pendulum",
        role="student",
        family="pendulum",
        teacher="c51_pendulum_madelon",
        levels=lambda args: args.levels or (),
    ),
    Script(
        rainbow_expert,
        domain="pixels",
        role="expert",
        family="distillation",
        task=rainbow_expert.expert_task,
        levels=lambda args: () if args.level is None else (args.level,),
        saves_states=True,
        switches=("full_bfloat16",),
        omitted=ATOMS,
    ),
    Script(
        distill_amn,
        domain="pixels",
        role="student",
        family="distillation",
        teacher="rainbow_expert",
        switches=("full_bfloat16",),
        omitted={"num_envs": 1},
    ),
    Script(
        rainbow_cssc,
        domain="pixels",
        role="agent",
        family="Rainbow",
        task=rainbow_cssc.rainbow_task,
        levels=procgen_levels,
        tests_itself=True,
        saves_states=True,
        switches=("shuffle_behaviours", "full_bfloat16"),
        omitted=ATOMS | {"tau": 1.0, "prioritized_replay_eps": 1e-10},
    ),
    Script(
        ppo_cssc,
        domain="pixels",
        role="agent",
        family="PPO",
        task=rainbow_cssc.rainbow_task,
        levels=procgen_levels,
        tests_itself=True,
        has_replay=False,
        switches=("norm_reward", "full_bfloat16"),
        omitted={"norm_adv": True, "clip_vloss": True},
    ),
    Script(ppo_cssc_gym, domain="gymnasium", role="agent", family="PPO", has_replay=False),
    Script(
        distill_gym,
        domain="gymnasium",
        role="student",
        family="distillation",
        teacher="ppo_cssc_gym",
    ),
]
SCRIPTS = {
    script.name: replace(script, original=script.name, source=script.file.read_bytes())
    for script in RECORDS
}


def record_for_copy(module: ModuleType, source: bytes) -> Script:
    """That of the script which it names as its algorithm, or else whose flags are most like its."""
    flags = defaults_of(module.Args).keys()
    nearest = min(SCRIPTS.values(), key=lambda script: len(flags ^ script.defaults.keys()))
    original = SCRIPTS.get(module.Args.algorithm, nearest)
    # Stored sweeps are named without the keyword-only flags that were at their defaults.
    keywords = {flag.name: flag.default for flag in fields(module.Args) if flag.kw_only}
    return replace(original, module=module, source=source, omitted={**original.omitted, **keywords})
