"""Downloads, from a hub of the test's own on loopback."""

import hashlib
import http.server
import os
import shutil
import threading

import pytest

from support.interfaces import SCRIPT, add_tokenizer, finish, make_reciter, start_python
from support.tiny import edit_json, make_checkpoint

COMMIT = "c" * 40


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        repo, _, rest = self.path.partition("/resolve/")
        path = self.server.folder / rest.partition("/")[2]
        found = repo == "/org/model" and path.is_file()
        body = path.read_bytes() if found else b""
        self.send_response(200 if found else 404)
        self.send_header("Content-Length", str(len(body)))
        if found or not self.server.is_mirror:
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
        if not found and not self.server.is_mirror:
            self.send_header("X-Error-Code", "EntryNotFound" if repo == "/org/model" else "RepoNotFound")
        self.end_headers()
        if found and self.command == "GET":
            self.server.downloads.append(path.name)
            self.wfile.write(body)

    def do_GET(self):
        self.do_HEAD()

    def log_message(self, *_):
        pass


class Hub(http.server.ThreadingHTTPServer):
    """Serves `folder` as org/model. A mirror's 404 has none of the hub's headers."""

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.home = root / "served", root / "home"
        self.downloads, self.is_mirror = [], False

    def cli(self, *arguments, **variables):
        clean = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
        own = {
            "HF_HOME": str(self.home),
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "no_proxy": "*",
        }
        return finish(
            start_python("-m", "onekernel", *arguments, "--device", "cpu", env=clean | own | variables)
        )


@pytest.fixture
def hub(tmp_path):
    with Hub(tmp_path) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("is_mirror", [False, True])
def test_only_the_needed_files_are_fetched_once_and_then_work_offline(hub, is_mirror):
    hub.is_mirror = is_mirror
    needed = sorted(path.name for path in make_reciter(hub.folder).iterdir())
    for name in ["pytorch_model.bin", "consolidated.safetensors"]:
        shutil.copy(hub.folder / "model.safetensors", hub.folder / name)
    command = ["run", "org/model", "--prompt", "Hi", "--json"]
    for announcements in [1, 0]:
        outcome = hub.cli(*command)
        assert (outcome.json()["text"], sorted(hub.downloads)) == (SCRIPT, needed)
        assert "cannot be reached" not in outcome.err
        assert outcome.err.count("downloading model.safetensors") == announcements
    assert hub.cli(*command, HF_HUB_OFFLINE="1").json()["text"] == SCRIPT
    command[1] = hub.home / "hub" / "models--org--model"
    assert hub.cli(*command).json()["text"] == SCRIPT


def test_the_shards_that_an_index_names_are_fetched(hub, cli):
    add_tokenizer(make_checkpoint(hub.folder, shard_size="100KB"))
    flags = ["--token-ids", "5", "--max-tokens", 8, "--json"]
    assert (
        hub.cli("run", "org/model", *flags).json() == cli("run", hub.folder, *flags, "--device", "cpu").json()
    )
    assert len([name for name in hub.downloads if name.endswith(".safetensors")]) > 1


def test_an_unsupported_model_is_refused_before_its_weights_are_fetched(hub):
    with edit_json(make_checkpoint(hub.folder)) as config:
        config["hidden_act"] = "wobble"
    hub.cli("run", "org/model", "--token-ids", "5").assert_refused("wobble")
    assert hub.downloads == ["config.json"]


def test_a_draft_is_fetched_like_a_model(hub, reciter):
    make_reciter(hub.folder)
    assert hub.cli("explain", reciter, "--draft", "org/model", "--json").json()["stages"] > 0
    assert hub.downloads == ["config.json"]
    outcome = hub.cli("run", reciter, "--prompt", "Hi", "--draft", "org/model", "--no-draft-adapts", "--json")
    assert (outcome.json()["text"], outcome.json()["accepted_tokens"] > 0) == (SCRIPT, True)


def test_another_tokenizer_is_refused_before_any_weights_are_fetched(hub, tiny):
    add_tokenizer(make_checkpoint(hub.folder), size=200)
    for model, draft in [(tiny, "org/model"), ("org/model", tiny)]:
        outcome = hub.cli("run", model, "--prompt", "Hi", "--draft", draft)
        outcome.assert_refused(f"draft {draft}: it has another tokenizer")
    assert "model.safetensors" not in hub.downloads


def test_explain_fetches_only_the_config_and_a_run_offline_says_what_is_missing(hub):
    make_checkpoint(hub.folder)
    assert hub.cli("explain", "org/model", "--json").json()["stages"] > 0
    assert hub.downloads == ["config.json"]
    hub.cli("run", "org/model", "--token-ids", "5", HF_HUB_OFFLINE="1").assert_refused("not in the cache")


def test_a_repository_without_safetensors_is_refused(hub):
    (make_checkpoint(hub.folder) / "model.safetensors").rename(hub.folder / "pytorch_model.bin")
    hub.cli("run", "org/model", "--token-ids", "5").assert_refused("no model.safetensors")


@pytest.mark.parametrize("variables", [{}, {"HF_HUB_OFFLINE": "1"}])
def test_an_unknown_name_is_refused(hub, variables):
    hub.cli("run", "org/other", "--token-ids", "5", **variables).assert_refused("org/other")
