"""Finds NVRTC among the installed packages, where the dynamic loader does not look."""

import contextlib


def preload_nvrtc() -> None:
    """Loads NVIDIA's wheel of NVRTC, so that the core finds it by name. The core reports it if it can't."""
    with contextlib.suppress(ImportError):
        from cuda import pathfinder

        with contextlib.suppress(pathfinder.DynamicLibNotFoundError):
            pathfinder.load_nvidia_dynamic_lib("nvrtc")
