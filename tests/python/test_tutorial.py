"""Runs the blocks of docs/tutorial.md in order, and looks in their output for the lines that it shows."""

import contextlib
import io
import re
import shlex
import sys
import types
from pathlib import Path

import pytest
import torch

from support.interfaces import finish, start_python

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The page's port may be taken, so its server gets any free one.
PORT, ADDRESS = "8000", "http://127.0.0.1:8000"


class Reader:
    def __init__(self, model, folder, servers):
        self.model, self.folder, self.servers = model, folder, servers
        self.program = types.ModuleType("tutorial")
        self.address = None
        self.output = ""

    def sh(self, code):
        program, *arguments = shlex.split(code)
        assert program == "onekernel"
        arguments = [{MODEL: self.model, PORT: 0}.get(word, word) for word in arguments]
        process = start_python("-m", "onekernel", *arguments, cwd=self.folder)
        if arguments[0] == "serve":
            return self._serve(process)
        outcome = finish(process)
        assert outcome.status == 0, outcome.err
        return outcome.out

    def _serve(self, process):
        self.servers.callback(finish, process)
        self.servers.callback(process.terminate)
        said = ""
        for line in process.stderr:
            said += line.decode()
            if found := re.search(r" at (http://127\.0\.0\.1:\d+)$", said):
                self.address = found[1]
                return ""
        pytest.fail(f"the server ended: {said}")

    def python(self, code):
        if ADDRESS in code:
            assert self.address is not None
            code = code.replace(ADDRESS, self.address)
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, TUTORIAL, "exec"), vars(self.program))
        return printed.getvalue()

    def text(self, shown):
        """Its lines come in this order. `...` stands for some that are left out."""
        lines = iter(self.output.strip().splitlines())
        for wanted in shown.splitlines():
            assert wanted == "..." or wanted in lines, f"{wanted!r} is not in\n{self.output}"
        return self.output


@pytest.mark.filterwarnings("error::onekernel.FallbackWarning")
def test_the_tutorial_runs_and_prints_what_it_shows(whole_real_model, tmp_path, monkeypatch):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```$", TUTORIAL.read_text(), re.MULTILINE | re.DOTALL)
    assert {language for language, _ in blocks} == {"sh", "python", "text"}
    torch.manual_seed(0)
    # The page's requests go to its own server, whatever proxy is set.
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with contextlib.ExitStack() as servers:
        reader = Reader(whole_real_model, tmp_path, servers)
        # Dynamo imports the module of a function that it follows.
        monkeypatch.setitem(sys.modules, reader.program.__name__, reader.program)
        for language, code in blocks:
            reader.output = getattr(reader, language)(code)
    assert "<html" in (tmp_path / "step.html").read_text()
