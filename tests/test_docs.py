import inspect
import json
import operator
import re
import shlex
from pathlib import Path

import jax
import pytest
from matplotlib import pyplot

import jaxeb as eb
from jaxeb.cli import main

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


@pytest.mark.parametrize("page", [name for name, text in PAGES.items() if "```python" in text])
@pytest.mark.filterwarnings("error::UserWarning")
def test_examples_run_without_warnings(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL))
    try:
        # NumPyro's own distributions promote ranks.
        with jax.numpy_rank_promotion("allow" if "import numpyro" in code else "raise"):
            exec(compile(code, page, "exec"), {"__name__": "__main__"})
    finally:
        jax.config.update("jax_enable_x64", False)
        pyplot.close("all")
    for block in re.findall(r"```sh\n(.*?)```", PAGES[page], re.DOTALL):
        for words in re.findall(r"^jaxeb (.*)", block, re.MULTILINE):
            assert main(shlex.split(words)) == 0
    assert "jaxeb: warning" not in capsys.readouterr().err


def test_the_api_page_has_every_name_and_true_signatures():
    page = PAGES["api.md"]
    for prefix, module in {"eb": eb, "eb.bayes": eb.bayes, "eb.plot": eb.plot}.items():
        assert [name for name in module.__all__ if f"`{prefix}.{name}" not in page] == []
    for name, arguments in re.findall(r"`eb\.([\w.]+)\(([^`…]*)\)`", page):
        parameters = inspect.signature(operator.attrgetter(name)(eb)).parameters.values()
        real = [each for each in parameters if each.kind != each.VAR_POSITIONAL]
        listed = [each.partition("=") for each in arguments.split(", ") if each]
        assert [each[0] for each in listed] == [each.name for each in real]
        for (_, _, default), parameter in zip(listed, real, strict=True):
            assert not default or eval(default) == parameter.default


def test_links_within_the_manual_lead_somewhere():
    for text in PAGES.values():
        for page, anchor in re.findall(r"\]\((?:docs/)?([\w-]+\.md)#?([^)]*)\)", text):
            headings = re.findall(r"^#+ (.*)", PAGES[page], re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
            assert anchor in ["", *anchors]


def test_notebooks_keep_their_outputs_and_show_no_warnings():
    notebooks = [json.loads(path.read_bytes()) for path in ROOT.glob("notebooks/*.ipynb")]
    cells = [cell for book in notebooks for cell in book["cells"] if cell["cell_type"] == "code"]
    assert len(notebooks) == 7
    assert all(cell["execution_count"] for cell in cells)
    for output in (output for cell in cells for output in cell["outputs"]):
        assert output["output_type"] != "error"
        assert output.get("name") != "stderr"
