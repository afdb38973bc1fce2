"""No code block goes unrun, and what cannot be run in a test names things that exist."""

import operator
import re
import tomllib

import typer

import conjugax
from conjugax.cli.app import app
from tests.manual.pages import ROOT, blocks, lines
from tests.models.catalogue import CASES

PAGES = ["README.md", *(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md"))]


def test_a_test_runs_the_blocks_of_every_page():
    """The costliest run beside their model's tests, whose compiled programs they share."""
    tests = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    wanted = {("python", page) for page in PAGES if blocks(page, "python")}
    wanted |= {("shell", page) for page in PAGES if any(line.startswith("conjugax ") for line in lines(page))}
    assert wanted == set(re.findall(r'pages\.(python|shell)\(\s*"([^"]+)"', tests))


def test_other_commands_install_build_or_benchmark_what_exists():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)
    scripts = [path.stem for path in ROOT.glob("benchmarks/[!_]*")]
    known = [
        r"conjugax .*",
        rf"pip install (--\S+ )*\.(\[({'|'.join(extras)})\])?",
        rf"make ({'|'.join(targets)})",
        rf"python -m benchmarks\.({'|'.join(scripts)})( .*)?",
    ]
    assert not [
        (page, line) for page in PAGES for line in lines(page) if not re.fullmatch("|".join(known), line)
    ]


def test_the_readmes_links_lead_somewhere():
    """MkDocs checks the other pages'."""
    links = re.findall(r"\]\(([\w./-]+)[#)]", (ROOT / "README.md").read_text("utf-8"))
    assert links and not [link for link in links if not (ROOT / link).exists()]


def flags_of(command):
    own = {
        flag
        for each in command.params
        for flag in (*each.opts, *each.secondary_opts)
        if flag.startswith("--")
    }
    return own.union(*map(flags_of, getattr(command, "commands", {}).values()))


def test_the_flags_in_the_manual_exist():
    text = "".join((ROOT / page).read_text("utf-8") for page in PAGES if "benchmarks/" not in page)
    text = re.sub(r"(pip |python -m |#SBATCH )[^`\n]*|--no-build-isolation|--pty|--gpus-per-task", "", text)
    assert set(re.findall(r"--[a-z][a-z-]*", text)) <= flags_of(typer.main.get_command(app)) | {"--help"}


def test_the_names_in_the_manual_exist():
    text = "".join((ROOT / page).read_text("utf-8") for page in PAGES)
    text = re.sub(r"\]\([^)]*\)", "", text)  # links, some of which lead to the page of a module
    for name in set(re.findall(r"\b(?:cx|conjugax)\.((?!sklearn)\w+(?:\.\w+)*)", text)):
        operator.attrgetter(name)(conjugax)


def test_the_table_of_models_gives_the_queries_that_each_is_tested_for():
    page = (ROOT / "docs/reference/models/index.md").read_text("utf-8")
    every = set(re.findall(r"`(\w+)`", page.partition("[All the others]")[2]))
    for case in CASES.values():
        (cell,) = re.findall(rf"^\| \[[^]]*`{type(case.model).__name__}`.* \| (.*) \|$", page, re.MULTILINE)
        named = set(re.findall(r"`(\w+)`", cell))
        assert (every - named if cell.startswith("only") else named) == set(case.lacks), cell
