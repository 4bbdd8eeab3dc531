"""The commands of the README and the manual run, and print what the pages say."""

import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from conftest import BINARY, ROOT, output, rows_of

PAGES = [ROOT / "README.md", ROOT / "ARCHITECTURE.md", *(ROOT / "docs").glob("*.md")]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(ROOT / "samples", tmp_path / "samples")
    return tmp_path


def shell(script, folder):
    environment = os.environ | {"PATH": f"{Path(BINARY).parent}:{os.environ['PATH']}"}
    command = ["bash", "-ec", f"trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script}"]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True, timeout=240)


def test_the_tutorial_prints_what_it_shows(checkout):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    wait = f"until (echo >/dev/tcp/127.0.0.1/{port}) 2>/dev/null; do kill -0 $!; sleep 0.1; done\n"
    script = "".join(blocks("docs/tutorial.md", "sh")).replace("50051", str(port)).replace(" &\n", f" &\n{wait}")
    printed = shell(script, checkout)
    for shown in blocks("docs/tutorial.md", "text"):
        assert shown in printed, printed


@pytest.mark.parametrize("page", ["README.md", "docs/cli.md"])
def test_the_commands_of_a_page_run(checkout, page):
    """Building and testing are what has led here, so those lines are left out."""
    lines = "".join(blocks(page, "sh")).replace("cargo run --bin ringscan --", "ringscan").splitlines()
    assert "| country " in shell("\n".join(line for line in lines if not line.startswith("cargo ")), checkout)


def test_the_copies_of_the_manual_run(checkout):
    for _ in range(2):
        output("sql", *blocks("docs/import.md", "sql"), cwd=checkout)
    counts = "SELECT count(*) FROM 'de.parquet'", "SELECT count(*) FROM 'by_country' WHERE country = 'DE'"
    assert rows_of("sql", counts[0], cwd=checkout) == rows_of("sql", counts[1], cwd=checkout) != [(0,)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings], (path, anchor)
