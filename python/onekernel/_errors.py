"""What onekernel raises on purpose. A message is one line that names the cause."""


class Error(Exception):
    """The base of everything that onekernel raises on purpose."""

    __module__ = "onekernel"


class InputError(Error, ValueError):
    """The caller's files or arguments cannot be used as they are."""

    __module__ = "onekernel"


class FallbackWarning(UserWarning):
    """Part of a compiled function runs in PyTorch, outside the kernel."""

    __module__ = "onekernel"


def one_line(text: object) -> str:
    """Makes a path, or another library's message, safe to quote in ours."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(str(text).strip().splitlines()))
