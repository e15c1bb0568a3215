import re
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("page", EXAMPLES)
@pytest.mark.filterwarnings("error::UserWarning")
def test_examples_run_without_warnings(page):
    try:
        exec(compile("\n".join(EXAMPLES[page]), page, "exec"), {"__name__": "__main__"})
    finally:
        jax.config.update("jax_enable_x64", False)
