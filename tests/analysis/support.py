"""Running the commands, and the code on the docs' pages."""

import importlib
import json
import re
import shutil

import safetensors.torch

from analysis.files import digest_of, read_json, read_weights
from analysis.output.cli import run_command
from tests.support import ROOT


def run(module, *words):
    run_command(importlib.import_module(f"analysis.{module}").main, [str(word) for word in words])


def with_task(run, folder, **changes):
    """A copy of a run, whose task a stranger has changed, and whose digests they have renewed."""
    tensors, about, _ = read_weights(shutil.copytree(run, folder))
    about["tasks"][0] |= changes
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"about": json.dumps(about)})
    result = read_json(folder / "result.json")
    result["sha256"]["model.safetensors"] = digest_of(folder / "model.safetensors")
    (folder / "result.json").write_text(json.dumps(result))
    return folder


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def replaced(text, *pairs):
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new)
    return text
