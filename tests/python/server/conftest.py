"""Tiny models, and a server for each that the tests share."""

import pytest

from server.harness import serving
from support.interfaces import add_tokenizer, make_endless, make_reciter
from support.tiny import make_checkpoint


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return add_tokenizer(make_checkpoint(tmp_path_factory.mktemp("tiny")))


@pytest.fixture(scope="session")
def endless_folder(tmp_path_factory):
    return make_endless(tmp_path_factory.mktemp("endless"))


@pytest.fixture(scope="session")
def tiny(tiny_folder):
    with serving(tiny_folder) as client:
        yield client


@pytest.fixture(scope="session")
def reciter(tmp_path_factory):
    with serving(make_reciter(tmp_path_factory.mktemp("reciter"))) as client:
        yield client
