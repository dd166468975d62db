"""The manual stays true: its commands run, its links lead somewhere, and its reference pages are current."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import covertrack
from support import reference

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks_of(page):
    return re.findall(r"^```(sh|toml|python)\n(.*?)^```", page.read_text(), flags=re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def after_demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    covertrack.demo(folder / "covertrack-demo", store=folder / "covertrack.db")
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)], ids=lambda page: page.name)
def test_the_examples_run(page, after_demo, cli):
    shutil.copytree(after_demo, ".", dirs_exist_ok=True)
    namespace = {"__name__": "__main__"}
    for language, text in blocks_of(page):
        if named := re.match(r"# (\S+\.(?:toml|py))\n", text):
            Path(named[1]).write_text(text)
        elif language == "python":
            exec(compile(text, page.name, "exec"), namespace)
        elif language == "sh" and text.startswith("covertrack "):
            for line in text.replace("\\\n", " ").splitlines():
                if words := shlex.split(line, comments=True):
                    arguments = [each for word in words[1:] for each in expanded(word)]
                    outcome = cli(*arguments)
                    assert (words[0], outcome.status) == ("covertrack", 0), f"{line}\n{outcome.err}"


def expanded(word):
    """As a shell would expand a pattern."""
    return (sorted(Path().glob(word)) if "*" in word and " " not in word else []) or [word]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


@pytest.mark.parametrize("name", reference.PAGES)
def test_the_reference_pages_are_current(name):
    assert (ROOT / "docs" / name).read_text() == reference.PAGES[name](), "run: python tests/support/reference.py"


def test_every_command_has_an_example():
    assert [name for name, command in reference.commands() if f"covertrack {name}" not in command.help] == []
