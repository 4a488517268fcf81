"""Models and a command line for the tests of the engine's interfaces."""

import pytest

from onekernel.cli import main
from support.interfaces import Outcome, add_tokenizer, make_endless, make_reciter
from support.tiny import make_checkpoint


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process."""

    def run(*arguments):
        capsys.readouterr()
        return Outcome(main([str(argument) for argument in arguments]), *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return add_tokenizer(make_checkpoint(tmp_path_factory.mktemp("tiny")))


@pytest.fixture(scope="session")
def reciter(tmp_path_factory):
    return make_reciter(tmp_path_factory.mktemp("reciter"))


@pytest.fixture(scope="session")
def endless(tmp_path_factory):
    return make_endless(tmp_path_factory.mktemp("endless"))
