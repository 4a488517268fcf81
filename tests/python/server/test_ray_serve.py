"""Replicas on a local Ray cluster. This needs the `ray` extra."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.interfaces import HANG_SECONDS

# A replica listens on every interface, so the cluster gets a network that has only loopback. Its own set of
# process ids ends all of it with the test.
ISOLATED = [
    *("unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"),
    *("sh", "-c", 'ip link set lo up && "$@"', "sh"),
]


@pytest.mark.slow
def test_two_replicas_serve_on_when_one_is_killed_under_load(endless_folder, tmp_path):
    if not importlib.util.find_spec("ray"):
        pytest.skip("needs the `ray` extra")
    if subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs user namespaces and `ip`")
    # Without this file, Ray asks the clouds' metadata services where it runs, even with usage stats off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    environment = os.environ | {
        "HOME": str(tmp_path),
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")]),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, the node's address is then loopback
    }
    scenario = [sys.executable, "-m", "server.ray_scenario", endless_folder]
    assert subprocess.run([*ISOLATED, *scenario], env=environment, timeout=3 * HANG_SECONDS).returncode == 0
