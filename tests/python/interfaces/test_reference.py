"""docs/cli.md against the commands themselves."""

import re
from pathlib import Path

import typer

from onekernel.cli import _app

DOCS = Path(__file__).parents[3] / "docs"


def test_the_reference_has_every_command_and_option_and_no_others():
    reference = (DOCS / "cli.md").read_text()
    mentioned = set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", reference))
    of_the_server = set(re.findall(r"--[a-z][a-z-]*", (DOCS / "server.md").read_text()))
    known = {"--help", "--version"}
    for name, command in typer.main.get_command(_app()).commands.items():
        assert f"\n## {name}\n" in reference
        for option in command.params:
            flags = {flag for flag in [*option.opts, *option.secondary_opts] if flag.startswith("--")}
            known |= flags
            assert not flags or flags & (mentioned | of_the_server if name == "serve" else mentioned), flags
    assert mentioned <= known
