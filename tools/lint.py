"""Runs every linter over the repository, or over the files and folders given.

`./dev lint` installs the tools and generates the headers that this needs.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build/release"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gantrymq"
CLANG_TIDY = "clang-tidy-22" if shutil.which("clang-tidy-22") else "clang-tidy"

SHEBANG = re.compile(rb"#!.*[ /](ba)?sh\n")

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Check:
    name: str
    command: Command
    # Every file that the verdict depends on. A clean one is remembered under their contents.
    inputs: Callable[[], Iterable[Path]]
    flags: str = ""


@dataclass(frozen=True)
class Unit:
    """A translation unit, and the compiler's arguments without the input and output."""

    source: Path
    members: tuple[Path, ...]  # A unity build compiles a list of #include lines in their place.
    arguments: tuple[str, ...]


def output_of(command: Command, directory: Path = ROOT) -> str:
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True).stdout


@functools.cache
def version_of(tool: str | Path) -> str:
    return output_of([tool, "--version"])


@functools.cache
def digest_of(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def stamp_of(check: Check) -> Path:
    """The file that marks this check as clean. It is the same in every checkout."""
    parts = [version_of(check.command[0]), check.flags, *map(str, check.command)]
    parts += [f"{file} {digest_of(file)}" for file in check.inputs()]
    key = "\n".join(parts).replace(str(ROOT), "")
    return CACHE / "lint" / hashlib.sha256(key.encode()).hexdigest()


def run(check: Check) -> bool:
    try:
        stamp = stamp_of(check)
        if not stamp.exists():
            output_of(check.command)
            stamp.touch()
            print(f"ok      {check.name}", flush=True)
    except subprocess.CalledProcessError as failure:
        print(f"FAILED  {check.name}\n{failure.stdout}{failure.stderr}", flush=True)
        return False
    return True


def fixed(*files: Path) -> Callable[[], Iterable[Path]]:
    return lambda: files


def translation_units() -> Iterator[Unit]:
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        source, arguments = Path(entry["file"]), shlex.split(entry["command"])
        united = source.parent.name == "Unity"
        names = re.findall(r'#include "(.+)"', source.read_text()) if united else [str(source)]
        if members := tuple(Path(name) for name in names if not Path(name).is_relative_to(BUILD)):
            yield Unit(source, members, tuple(arguments[: arguments.index("-o")]))


@functools.cache
def files_read_by(unit: Unit) -> list[Path]:
    rule = output_of([*unit.arguments, "-M", unit.source], BUILD)
    return [BUILD / name for name in shlex.split(rule.replace("\\\n", ""))[1:]]


def tidy_check(unit: Unit) -> Check:
    # Warnings are the compiler's job, and Clang does not know all of GCC's options.
    flags = [*unit.arguments[1:], "-w", f"-working-directory={BUILD}"]
    first = unit.members[0]
    folders = [folder for folder in first.parents if folder.is_relative_to(ROOT)]
    settings = [file for folder in folders for file in folder.glob(".clang-tidy")]
    # A united file is in the build tree, from where only the outermost settings are found.
    nearer = [f"--config-file={settings[0]}"] if len(settings) > 1 else []
    return Check(
        f"clang-tidy {(first.parent if len(unit.members) > 1 else first).relative_to(ROOT)}",
        [CLANG_TIDY, "--quiet", *nearer, str(unit.source), "--", *flags],
        lambda: [*settings, *files_read_by(unit)],
    )


def cpp_checks(files: list[Path], everything: list[Path]) -> Iterator[Check]:
    sources = [file for file in files if file.suffix in (".cc", ".h")]
    if not sources:
        return
    command: Command = ["clang-format", "--dry-run", "--Werror", *sources]
    yield Check("clang-format", command, fixed(ROOT / ".clang-format", *sources))
    script = ROOT / "tools/unique_names.py"
    program = [file for file in everything if file.suffix in (".cc", ".h")]
    yield Check("unique names", ["python3", script, *program], fixed(script, *program))
    units = {member: unit for unit in translation_units() for member in unit.members}
    chosen = {source for source in sources if source in units}
    # A header is checked as part of a file that includes it.
    if len(chosen) < len(units):
        for header in (source for source in sources if source.suffix == ".h"):
            likeliest = sorted(units, key=lambda s: (s.stem != header.stem, s not in chosen, s))
            chosen.update(islice((s for s in likeliest if header in files_read_by(units[s])), 1))
    yield from map(tidy_check, dict.fromkeys(units[source] for source in sorted(chosen)))


def shell_checks(files: list[Path]) -> Iterator[Check]:
    for file in files:
        if file.suffix == ".sh" or (not file.suffix and SHEBANG.match(file.read_bytes())):
            command: Command = ["shellcheck", "--external-sources", file]
            yield Check(f"shellcheck {file.relative_to(ROOT)}", command, fixed(file))


def python_tools() -> Path:
    """Installs the pinned linters in a virtual environment, once for all checkouts."""
    requirements = ROOT / "tools/requirements.txt"
    home = CACHE / f"python-{digest_of(requirements)[:12]}"
    if not (home / "complete").exists():
        print(f"installing {' '.join(requirements.read_text().split())} in {home}", flush=True)
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        install = ["install", "--quiet", "--disable-pip-version-check", "-r", str(requirements)]
        subprocess.run([home / "bin/pip", *install], check=True)
        (home / "complete").touch()
    return home / "bin"


def is_interop(file: Path) -> bool:
    folders = ("test/interop", "samples/go", "samples/python")
    return any(file.is_relative_to(ROOT / folder) for folder in folders)


def python_checks(files: list[Path], everything: list[Path]) -> Iterator[Check]:
    chosen = [file for file in files if file.suffix == ".py"]
    if not chosen:
        return
    tools = python_tools()
    inputs = fixed(ROOT / "pyproject.toml", *(file for file in everything if file.suffix == ".py"))
    yield Check("ruff check", [tools / "ruff", "check", *chosen], inputs)
    yield Check("ruff format", [tools / "ruff", "format", "--diff", *chosen], inputs)
    typed = [file for file in chosen if not file.name.startswith("test_")]
    if plain := [file for file in typed if not is_interop(file)]:
        yield Check("mypy", [tools / "mypy", *plain], inputs)


def java_checks(files: list[Path], everything: list[Path]) -> Iterator[Check]:
    bench = ROOT / "test/bench"
    if any(file.suffix == ".java" and file.is_relative_to(bench) for file in files):
        # The peer's own build compiles with -Xlint -Werror.
        script = (
            f"import sys; sys.path[:0] = [{str(bench)!r}, {str(ROOT / 'tools')!r}];"
            "from driver.systems import kafka, rocketmq; kafka.build(); rocketmq.build();"
            "from driver.java_client import OFFICIAL; OFFICIAL.build()"
        )
        project = [file for file in everything if file.is_relative_to(bench / "peers")]
        inputs = fixed(bench / "driver/java.py", *project)
        yield Check("javac", ["python3", "-c", script], inputs, flags=version_of("javac"))


def go_checks(files: list[Path], everything: list[Path]) -> Iterator[Check]:
    home = ROOT / "test/bench/peers/nats"
    if any(file.is_relative_to(home) for file in files):
        script = f"cd {shlex.quote(str(home))} && ! gofmt -l . | grep . && go vet ."
        inputs = fixed(*(file for file in everything if file.is_relative_to(home)))
        yield Check("go (benchmark)", ["env", "GOTOOLCHAIN=auto", "sh", "-c", script], inputs)


def interop_checks(files: list[Path], everything: list[Path]) -> Iterator[Check]:
    """These linters need the clients and stubs that the interop suite fetches and generates."""
    suffixes = {file.suffix for file in files if is_interop(file)}
    shared = [ROOT / name for name in ("proto/gantry", "test/bench/driver", "tools/processes")]
    shared.append(ROOT / "pyproject.toml")
    inputs = [f for f in everything if is_interop(f) or any(map(f.is_relative_to, shared))]
    linters = {".go": "go", ".rs": "rust", ".js": "eslint", ".java": "javac", ".py": "mypy"}
    for suffix, name in linters.items():
        if suffix in suffixes:
            script = ["python3", str(ROOT / "test/interop/lint.py"), name]
            path = f"PYTHONPATH={ROOT}/tools:{ROOT}/test/bench"
            command = ["env", path, *script, f"{python_tools()}/mypy"]
            yield Check(f"{name} (interop)", command, fixed(*inputs))


def console_checks(files: list[Path], everything: list[Path]) -> Iterator[Check]:
    home = ROOT / "test/console"
    folders = (ROOT / "server/console/web", home)
    own = [file for file in everything if any(map(file.is_relative_to, folders))]
    if set(own).isdisjoint(files):
        return
    tools, inputs = home / "node_modules/.bin", fixed(*own)
    layout = ["--check", f"--config={home}/.prettierrc.json"]
    yield Check("prettier", [tools / "prettier", *layout, *folders], inputs)
    rules = f"--config={home}/eslint.config.js"
    yield Check("eslint (console)", [tools / "eslint", rules, *folders], inputs)
    for project in ("tsconfig.web.json", "tsconfig.json"):
        yield Check(f"tsc {project}", [tools / "tsc", "--project", home / project], inputs)


def main(arguments: list[str]) -> int:
    listing = output_of(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"])
    everything = sorted(ROOT / name for name in listing.split("\0") if (ROOT / name).is_file())
    files = [] if arguments else everything
    for argument in arguments:
        found = [file for file in everything if file.is_relative_to(Path(argument).resolve())]
        if not found:
            print(f"lint: {argument} is no file or folder of the repository", file=sys.stderr)
            return 2
        files += [file for file in found if file not in files]

    (CACHE / "lint").mkdir(parents=True, exist_ok=True)
    checks = [
        *shell_checks(files),
        *python_checks(files, everything),
        *java_checks(files, everything),
        *go_checks(files, everything),
        *interop_checks(files, everything),
        *console_checks(files, everything),
        *cpp_checks(files, everything),
    ]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(run, checks)).count(False)
    print(f"lint: {len(checks) - failures} of {len(checks)} checks passed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
