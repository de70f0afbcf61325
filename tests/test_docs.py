"""Run every code block of the README and the docs, and the worked examples."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NOT_CODE = {"text", "json"}
# These build the environment that the tests run in, so the CI script runs them instead.
SETUP = re.compile(r"make |python3 -m venv |\.venv/bin/(pip|pytest)")


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / ".venv").symlink_to(sys.prefix)
    return tmp_path


def execute(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(command, cwd=folder, env=os.environ | {"PATH": path}, **options)


def succeed(command, folder):
    done = execute(command, folder)
    assert done.returncode == 0, done.stdout
    return done.stdout


def commands_of_ci():
    script = (ROOT / ".ci/run").read_text()
    recipes = (ROOT / "Makefile").read_text()
    return script + recipes.replace("$(BIN)", ".venv/bin").replace("$(PYTHON)", "python3")


def run_shell(block, folder):
    lines = block.splitlines()
    for line in filter(SETUP.match, lines):
        assert line.split("#")[0].strip() in commands_of_ci()
    succeed(["bash", "-ec", "\n".join(x for x in lines if not SETUP.match(x))], folder)


def run_console(block, folder):
    """Output must be as shown, where a line `...` stands for any lines."""
    for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
        command, shown = re.fullmatch(r"((?:.*\\\n)*.*)\n((?s:.*))", step).groups()
        printed = execute(["bash", "-c", command], folder).stdout
        lines = (
            r"(?:.*\n)*" if x == "..." else re.escape(x) + "\n"
            for x in shown.strip("\n").splitlines()
        )
        assert re.fullmatch("".join(lines) + r"\n*", printed), f"$ {command}\n{printed}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks(page, folder, monkeypatch):
    monkeypatch.chdir(folder)
    namespace = {}
    runners = {
        "python": lambda block, _: exec(compile(block, page.name, "exec"), namespace),
        "sh": run_shell,
        "console": run_console,
    }
    for language, block in BLOCK.findall(page.read_text()):
        assert language in runners.keys() | NOT_CODE
        if language in runners:
            runners[language](block, folder)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_demo_data_is_what_its_script_writes(folder):
    succeed([sys.executable, "examples/make_predictions.py", "."], folder)
    for name in ("predictions.csv", "later.csv"):
        assert (folder / name).read_bytes() == (ROOT / "examples" / name).read_bytes()


@pytest.mark.parametrize(
    ("example", "conclusions"),
    [
        ("trading_agents", ["humble: no-skill", "replicates-disagree", "out-of-reference"]),
        ("magnetotelluric", ["Total conductance"]),
        ("classifier", ["Before the repair: fail, exit code 1", "After the repair"]),
    ],
)
def test_worked_example(example, conclusions, folder):
    printed = succeed([sys.executable, f"examples/{example}.py"], folder)
    assert [text for text in conclusions if text not in printed] == []
