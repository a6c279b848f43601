"""Every `sh` and `python` block of the docs runs, in order, beside a copy of machines/."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def run_page(page, directory, python):
    """A page's Python blocks share their variables, as they would in one session."""
    shutil.copytree(ROOT / "machines", directory / "machines", dirs_exist_ok=True)
    environment = os.environ | {"PATH": f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"}
    steps = []
    for language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        steps.append(code if language == "python" else f"_shell({code!r})")
    script = "\n".join([SHELL, *steps])
    (directory / "_page.py").write_text(script, encoding="utf-8")
    process = subprocess.run(
        [python, "_page.py"],
        cwd=directory,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout[-2000:] + process.stderr[-4000:]


# A line that ends in `# exit N` must exit so; any other must succeed.
SHELL = r"""
def _shell(block):
    import re, subprocess
    checked = re.sub(r"(?m)^(.*?)\s+# exit (\d+).*$", r"s=0; \1 || s=$?; test $s = \2", block)
    subprocess.run(["bash", "-eu", "-o", "pipefail", "-c", checked], check=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    run_page(page, tmp_path, sys.executable)


def read_prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"(?m)^#+ (.*)", read_prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_their_anchors_exist(page):
    broken_links = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", read_prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(f"{path}#{anchor}")
    assert broken_links == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_is_fenced_as_python_so_that_it_runs(page):
    blocks = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"))
    python_line = re.compile(r"(?m)^(import \w|from [\w.]+ import |(def|class) \w+.*:$)")
    unchecked_blocks = [code for language, code in blocks if language not in ("python", "sh")]
    assert list(filter(python_line.search, unchecked_blocks)) == []


@pytest.mark.slow
def test_the_readme_shows_the_real_output_of_sudoku(cli):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    puzzle = re.search(r"tmagent run sudoku -i (\d+)", readme)[1]
    verdict, output, *_ = cli("run", "sudoku", "-i", puzzle).stdout.splitlines()
    assert f"{verdict}\n{output}\n" in readme


def test_the_api_reference_matches_the_docstrings():
    generator = runpy.run_path(ROOT / "docs" / "make_api_reference.py")
    actual = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert actual == generator["render_reference"](), "run: python docs/make_api_reference.py"


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_readme(source, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    python, package = tmp_path / "venv" / "bin" / "python", f"git+file://localhost{ROOT}"
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "-o", tmp_path, ROOT], check=True)
        [wheel] = tmp_path.glob("*.whl")
        package = wheel.as_uri()
    subprocess.run([python, "-m", "pip", "install", "-q", f"tmagent[plot] @ {package}"], check=True)
    (tmp_path / "elsewhere").mkdir()
    run_page(ROOT / "README.md", tmp_path / "elsewhere", python)
