"""The manual's quick examples run, in order, and its tables and links are whole."""

import re
import shlex
import shutil
from pathlib import Path

from typer.testing import CliRunner

from gamblerlab.runs.resolve import flatten, resolve
from gamblerlab.studies.design import built_in, read_design
from gamblerlab_cli.main import app
from support import write

ROOT = Path(__file__).parents[1]
GUIDES = (
    "data",
    "training",
    "comparing",
    "explaining",
    "labels",
    "bets",
    "difficulty",
    "studies",
    "extending",
)


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text("utf-8")


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def test_the_examples_run(stored_runs, tmp_path, monkeypatch):
    learned = stored_runs / "gambler"
    quick = [f"--config={learned}/config.toml", f"--init={learned}", "--steps=2"]
    quick += ["--set=schedule.rate=1e-4"]
    shutil.copytree(stored_runs / "scenes", tmp_path / "my-dataset")
    monkeypatch.chdir(tmp_path)
    lines = [line for name in GUIDES for block in blocks(name, "sh") for line in block.splitlines()]
    assert len(lines) > 12
    for line in lines:
        arguments = shlex.split(line)[1:]
        result = CliRunner().invoke(app, arguments + (quick if arguments[0] == "train" else []))
        assert result.exit_code == 0, (line, result.exception)
    exec("".join(blocks("extending", "python")), {})
    assert (
        read_design(write(tmp_path / "own.toml", blocks("studies", "toml")[0])).sweep.over
        == "noise"
    )


def test_every_setting_and_study_is_listed():
    assert (
        re.findall(r"^\| `(\S+)` \|", page("settings"), re.MULTILINE)
        == list(flatten(resolve({})))[1:]
    )
    assert all(f"| `{name}` |" in page("studies") for name in built_in())


def test_links_lead_somewhere():
    for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target, anchor in re.findall(
            r"\]\((?!http)([^)#]+)#?([^)]*)\)", path.read_text("utf-8")
        ):
            assert (path.parent / target).exists(), (path.name, target)
            if anchor:
                headings = re.findall(
                    "^#+ (.*)", (path.parent / target).read_text("utf-8"), re.MULTILINE
                )
                assert anchor in [
                    re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings
                ]
