"""The manual's pages print what they show, and the notebooks and the demo run."""

import re
import sys

import nbclient
import nbformat
import pytest
from matplotlib import pyplot

from tests.helpers import ROOT, data_file, python

PAGES = [page for page in sorted(ROOT.glob("docs/**/*.md")) if "```python" in page.read_text()]
NOTEBOOKS = sorted(ROOT.glob("experiments/notebooks/*.ipynb"))
EXAMPLE = re.compile(
    r"```python\n(?P<code>.*?)```\n"
    r"(\n(<!-- within (?P<error>[\d.]+)(, but for (?P<loose>[^\n]+))? -->\n)?"
    r"```text\n(?P<shown>.*?)```)?",
    re.DOTALL,
)
NUMBER = re.compile(r"-?\d+\.?\d*")


def assert_shown(printed, shown, error=0.0, loose=()):
    """Words and whole numbers must be as shown, and decimals within the error.

    A page states that above the output, as in `<!-- within 0.3, but for log Z, rows -->`. A line
    that starts with one of those names may go on in any way.
    """
    message = f"The page shows\n{shown}\nbut its example prints\n{printed}"
    assert printed.count("\n") == shown.count("\n"), message
    for lines in zip(printed.splitlines(), shown.splitlines(), strict=True):
        if any(all(line.startswith(name) for line in lines) for name in loose):
            continue
        assert len({"".join(NUMBER.sub("#", line).split()) for line in lines}) == 1, message
        for found, stated in zip(*map(NUMBER.findall, lines), strict=True):
            assert abs(float(found) - float(stated)) <= error * ("." in stated), message


def run_page(text, capsys):
    names, examples = {"__name__": "__main__"}, [*EXAMPLE.finditer(text)]
    assert text.count("```text") == sum(x["shown"] is not None for x in examples), "a stray output"
    for example in examples:
        exec(example["code"], names)
        printed = capsys.readouterr().out
        if example["shown"] is not None:
            loose = example["loose"].split(", ") if example["loose"] else ()
            assert_shown(printed, example["shown"], float(example["error"] or 0), loose)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [pytest.param(x, marks=[pytest.mark.mostly_runs] * (x.stem == "tutorial")) for x in PAGES],
    ids=lambda page: page.name,
)
def test_a_page_prints_what_it_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)  # or fit would print its bar
    run_page(page.read_text(encoding="utf-8"), capsys)
    pyplot.close("all")


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("-1.2 of", "-1.4 of"),
        ("-1.2 of", "1.2 of"),
        ("of 7", "of 8"),
        ("of 7", "in 7"),
        ("log Z 9.5\n", ""),
        ("log Z 9.5", "bound 9.5"),
        (", but for log Z", ""),
        ("within 1.1", "within 0.1"),
        ("<!--", "It prints:\n\n<!--"),
    ],
)
def test_a_page_that_shows_something_else_fails(right, wrong, capsys):
    page = (
        '```python\nprint("mean -0.2 of 7\\nlog Z 3.0")\n```\n\n'
        "<!-- within 1.1, but for log Z -->\n```text\nmean  -1.2 of 7\nlog Z 9.5\n```"
    )
    run_page(page, capsys)
    with pytest.raises(AssertionError):
        run_page(wrong.join(page.rsplit(right, 1)), capsys)


@pytest.mark.slow
@pytest.mark.mostly_runs
def test_the_demo_prints_four_figures_in_order_and_draws(tmp_path):
    output = python(ROOT / "experiments" / "demo.py", "--out", tmp_path, cwd=tmp_path)
    independent, rbm, stacked, fine_tuned = map(float, re.findall(r"-\d+\.\d+", output))
    assert independent + 5 < rbm < stacked < fine_tuned
    assert (tmp_path / "digits.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
@pytest.mark.mostly_runs
def test_a_notebook_runs_without_a_warning(path, tmp_path):
    if "protein" in path.stem:
        data_file("proteins/kunitz.fasta.gz")
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]
