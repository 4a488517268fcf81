"""A compiler launcher that keeps a unity build from failing where the plain build would succeed.

Files may share a private name, so a group that does not compile is halved until its parts do. The parts are
then linked into the object that the build expects. A real error is reported from its file, compiled alone.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path


def value_of(command: list[str], flag: str) -> Path:
    return Path(command[command.index(flag) + 1])


def has_macros(source: str) -> bool:
    """A macro could change the files after it without an error."""
    return re.search(rb"^\s*#\s*(define|undef)\b", Path(source).read_bytes(), re.MULTILINE) is not None


def compile_parts(command: list[str], sources: list[str], folder: Path) -> list[Path]:
    """Gives objects that together hold the sources. Each has its dependency file beside it."""
    if not sources:
        return []
    part = Path(tempfile.mkdtemp(dir=folder)) / "part.cpp"
    part.write_text("".join(f'#include "{source}"\n' for source in sources))
    output = part.with_suffix(".o")
    changed = {"-c": part, "-o": output, "-MF": part.with_suffix(".d")}
    words = [str(changed.get(flag, word)) for flag, word in zip(["", *command], command, strict=False)]
    alone = len(sources) == 1
    result = subprocess.run(words if alone else [*words, "-Wfatal-errors"], stderr=subprocess.PIPE, text=True)
    if result.returncode == 0:
        sys.stderr.write(result.stderr)
        dependencies = changed["-MF"]
        dependencies.write_text(dependencies.read_text().replace(str(part).replace(" ", r"\ "), ""))
        return [output]
    if alone:
        sys.exit(result.stderr or f"the compiler ended with status {result.returncode} on {sources[0]}")
    half = len(sources) // 2
    return compile_parts(command, sources[:half], folder) + compile_parts(command, sources[half:], folder)


def main(command: list[str]) -> int:
    unity = value_of(command, "-c")
    if unity.parent.name != "Unity":
        return subprocess.run(command).returncode
    sources = re.findall(r'^#include "(.+)"$', unity.read_text(), re.MULTILINE)
    groups = [[source] for source in sources if has_macros(source)]
    groups.append([source for source in sources if not has_macros(source)])
    with tempfile.TemporaryDirectory() as folder:
        parts = [part for group in groups for part in compile_parts(command, group, Path(folder))]
        value_of(command, "-MF").write_text("".join(part.with_suffix(".d").read_text() for part in parts))
        link = [command[0], "-r", "-nostdlib", "-o", str(value_of(command, "-o")), *map(str, parts)]
        return subprocess.run(link).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
