"""Fails if two of the given C++ files define one type or inline constant in one namespace.

The linker would keep one constant, or one destructor, for both, without a word. Optimised builds
inline those and often work; others corrupt memory. This relies on clang-format's layout.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

NAMESPACE = re.compile(r"namespace ([\w: ]*?) ?\{$")
TYPE = re.compile(r"(?:struct|class|enum class) (?:\[\[\w+\]\] )?([\w:]+)(?: final)? [{:]")
CONSTANT = re.compile(r"inline const(?:expr)? [^={(]*?(\w+) ?[={]")


def names_in(file: Path) -> Iterator[str]:
    scopes: list[str] = []
    for line in file.read_text().splitlines():
        if opened := NAMESPACE.match(line):
            scopes.append(opened[1])
        elif line.startswith("}  // namespace"):
            scopes.pop()
        elif (defined := TYPE.match(line) or CONSTANT.match(line)) and all(scopes):
            yield "::".join([*scopes, defined[1]])


def main(files: list[Path]) -> int:
    homes: dict[str, Path] = {}
    status = 0
    for file in files:
        for name in names_in(file):
            if homes.setdefault(name, file) != file:
                print(f"{name} is defined in both {homes[name]} and {file}. Rename one")
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main([Path(argument) for argument in sys.argv[1:]]))
