"""What `reproduce record pages` writes from the recorded measurements, and `make verify` checks.

That is all of docs/results.md, and each passage of the README that stands between
`<!-- recorded: WHAT -->` and `<!-- end -->`. WHAT is one of `PASSAGES`.
"""

import io
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from PIL import Image

from analysis.files import InputError
from reproduce.model.request import Request
from reproduce.model.target import Target
from reproduce.output import summary
from reproduce.output.document import CONTEXT, QUESTION, Drawing, Outcomes, document
from reproduce.output.scope import wrapped

PASSAGE = re.compile(r"(<!-- recorded: (.*?) -->\n)(.*?)(<!-- end -->)", re.DOTALL)
RESULTS, PICTURES = Path("docs/results.md"), Path("docs/results")
PASSAGES: dict[str, Callable[[Outcomes], str]] = {
    "answer": summary.answer,
    "findings": partial(summary.findings, results_page=RESULTS.as_posix()),
}
HEAD = f"""\
<!-- `reproduce record pages` writes this page from reproduce/recorded/. Do not edit it. -->

# Results

{wrapped(CONTEXT)}
This page has every recorded result. [The studies](studies.md) gives their designs, and
[Verdicts](verdicts.md) the rules.

## {QUESTION}
"""


def small_png(draw: Drawing) -> bytes:
    """With a palette, which takes a third of the space."""
    figure = draw()
    assert figure
    figure.savefig(full := io.BytesIO(), format="png", dpi=110)
    image = Image.open(full).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE)
    image.save(small := io.BytesIO(), format="png", optimize=True)
    return small.getvalue()


def not_run(targets: Sequence[Target]) -> str:
    """Tables of settings and diagrams need no runs, and are in the report alone."""
    request = Request("paper", only_seeds=(1,))
    names = ", ".join(f"`{target.name}`" for target in targets if any(target.needs(request)))
    return names and wrapped(f"Not recorded: {names}. `make list` gives their titles and costs.")


def expected_pages(root: Path, recorded: Outcomes) -> tuple[dict[Path, str], dict[Path, Drawing]]:
    """The text of each page that quotes a result, and how to draw each picture."""
    drawings = {}

    def picture(name: str, draw: Drawing) -> str:
        drawings[root / PICTURES / f"{name}.png"] = draw
        return f"{PICTURES.name}/{name}.png"

    def rewritten(old: re.Match[str]) -> str:
        if old[2] not in PASSAGES:
            raise InputError(f"no passage is called {old[2]!r}; there are {', '.join(PASSAGES)}")
        return f"{old[1]}{PASSAGES[old[2]](recorded)}\n{old[4]}"

    texts = {root / RESULTS: f"{HEAD}\n{document(recorded, picture, {}, not_run)}"}
    texts[root / "README.md"] = PASSAGE.sub(rewritten, (root / "README.md").read_text("utf-8"))
    return texts, drawings
