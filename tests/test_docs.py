"""Run every code block of the README, the manual and the guides, and the examples' scripts."""

import contextlib
import io
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import warnings
from itertools import takewhile
from pathlib import Path

import pytest

import howsure
from howsure.auditing.findings import faults
from howsure.cli.main import main
from howsure.data.layouts.registry import NAMED
from howsure.forecasts.registry import KINDS
from howsure.repairs.methods.registry import METHODS

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
GUIDES = ROOT / "docs/guides"
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NOT_CODE = {"text", "json"}
# These build the environment that the tests run in, so the CI script runs them instead.
SETUP = re.compile(r"make |python3 -m venv |\.venv/bin/(pip|pytest)")
# A call that needs no shell. It runs in this process, which saves a second of imports.
PLAIN_CALL = re.compile(r"""howsure (?:[-\w ./:=,]|"[^"$`\\]*"|'[^']*')*""")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / ".venv").symlink_to(sys.prefix)
    return tmp_path


def execute(command):
    """The exit code, and both streams as a terminal would show them."""
    if PLAIN_CALL.fullmatch(command):
        printed = io.StringIO()
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
            return main(shlex.split(command)[1:]), printed.getvalue()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(["bash", "-ec", command], env=os.environ | {"PATH": path}, **options)
    return done.returncode, done.stdout


def run_script(path, *arguments):
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        patch.setattr(sys, "argv", [path, *arguments])
        try:
            runpy.run_path(path, run_name="__main__")
        except SystemExit as ended:
            if ended.code:
                raise


def commands_of_ci():
    script = (ROOT / ".ci/run").read_text()
    recipes = (ROOT / "Makefile").read_text()
    return script + recipes.replace("$(BIN)", ".venv/bin").replace("$(PYTHON)", "python3")


def run_shell(block):
    lines = block.replace("\\\n", "").splitlines()
    for line in filter(SETUP.match, lines):
        assert line.split("#")[0].strip() in commands_of_ci()
    # Plain calls change nothing in a shell, so those that lead the block can run on their own.
    commands = [line for line in lines if not SETUP.match(line)]
    plain = list(takewhile(PLAIN_CALL.fullmatch, commands))
    for command in filter(None, [*plain, "\n".join(commands[len(plain) :])]):
        code, printed = execute(command)
        assert code == 0, printed


def run_console(block):
    """Output must be as shown, where a line `...` stands for any lines."""
    for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
        command, shown = re.fullmatch(r"((?:.*\\\n)*.*)\n((?s:.*))", step).groups()
        code, printed = execute(command.replace("\\\n", ""))
        # Where all the output is skipped, only the exit code can show a broken command.
        assert code == 0 or shown.strip() != "...", printed
        lines = (
            r"(?:.*\n)*" if x == "..." else re.escape(x) + "\n"
            for x in shown.strip("\n").splitlines()
        )
        assert re.fullmatch("".join(lines) + r"\n*", printed), f"$ {command}\n{printed}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks(page, folder):
    namespace = {}
    runners = {
        "python": lambda block: exec(compile(block, page.name, "exec"), namespace),
        "sh": run_shell,
        "console": run_console,
    }
    for language, block in BLOCK.findall(page.read_text()):
        assert language in runners.keys() | NOT_CODE
        if language in runners:
            runners[language](block)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_manual_beside_the_guides_has_at_most_20_000_words():
    words = {page.name: len(page.read_text().split()) for page in MANUAL}
    assert sum(words.values()) <= 20_000, words


def words_of_the_manual():
    return set(re.findall(r"[\w-]+", " ".join(page.read_text() for page in MANUAL)))


@pytest.mark.parametrize("verb", ["audit", "fit", "decide", "apply", "monitor", "estimate"])
def test_the_manual_names_every_option(verb):
    _, printed = execute(f"howsure {verb} --help")
    options = set(re.findall(r"--[a-z][a-z-]+", printed))
    assert "--sheet" in options
    assert options - words_of_the_manual() == set()


def test_the_manual_names_every_kind_layout_method_finding_and_public_name():
    methods = {method.name for method in METHODS}
    codes = {getattr(fault, "code", None) for fault in vars(faults).values()} - {None}
    assert "overconfident" in codes
    assert {*KINDS, *NAMED, *methods, *codes, *howsure.__all__} - words_of_the_manual() == set()


def test_the_example_tables_are_what_their_script_writes(folder):
    run_script("examples/make_predictions.py", "written")
    written, shipped = (
        {path.relative_to(place): path.read_bytes() for path in place.rglob("*.csv")}
        for place in (folder / "written", ROOT / "examples")
    )
    assert written.keys() == shipped.keys()
    assert [name for name in shipped if written[name] != shipped[name]] == []


def test_each_guide_shows_a_picture_that_the_script_draws(folder):
    run_script("examples/make_pictures.py", ".")
    guides = {page.stem: page.read_text() for page in GUIDES.glob("*.md")}
    shown = {name for text in guides.values() for name in re.findall(r"]\(([\w-]+)\.png\)", text)}
    assert {picture.stem for picture in folder.glob("*.png")} == shown
    assert [name for name, text in guides.items() if f"]({name}.png)" not in text] == []
