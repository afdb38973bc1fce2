"""No code block goes unrun, and what cannot be run in a test names things that exist."""

import re
import tomllib

from tests.manual.pages import ROOT, blocks, lines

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
