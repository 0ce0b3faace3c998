import re
from pathlib import Path

import pytest

import zoo
from zoo.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text()]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(block, names)
    assert "zoo" in names


def test_the_example_of_a_schema_file_reads(tmp_path):
    (text,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / "data.md").read_text(), re.DOTALL)
    (tmp_path / "schema.toml").write_text(text)
    assert zoo.SchemaFile.read(tmp_path / "schema.toml").schema.feedback_delay == 600


def test_the_reference_has_every_public_name_and_command():
    text = (ROOT / "docs" / "reference.md").read_text()
    assert set(re.findall(r"`zoo\.(\w+)`", text)) == set(zoo.__all__)
    assert set(re.findall(r"`zoo ([a-z]+)", text)) == {each.callback.__name__ for each in app.registered_commands}


def test_links_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for target in re.findall(r"]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
