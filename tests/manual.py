"""The Python examples in docs/."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def examples_in(page, language="python"):
    """Those marked "py" need more than `make test` has, and are run by tests of their own."""
    text = (DOCS / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
