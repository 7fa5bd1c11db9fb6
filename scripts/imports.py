"""Fails if files in src/ import each other in a circle.

A name counts for the file that defines it, however it is re-exported. Unit tests are left out.
"""

import graphlib
import re
import sys
from pathlib import Path

Name = tuple[str, ...]

USE = re.compile(r"^ *(?:pub(?:\([^)]*\))? )?use ([^;]+);", re.MULTILINE)
NOT_CODE = re.compile(r'''//.*|pub\(in [\w:]+\)|r#"[\s\S]*?"#|'\\?"'|"(?:\\[\s\S]|[^"\\])*"|#\[cfg\(test\)\]\nmod tests \{[\s\S]*''')


def module_of(file: Path) -> Name:
    return tuple(part for part in file.with_suffix("").parts[1:] if part not in ("mod", "lib"))


def flatten(tree: str) -> list[Name]:
    """The paths of one `use`, with its braces multiplied out."""
    while group := re.search(r"([\w:]+)::\{([^{}]*)\}", tree):
        members = [f"{group[1]}::{member.strip()}" for member in group[2].split(",") if member.strip()]
        tree = tree.replace(group[0], ",".join(members), 1)
    return [tuple(path.split()[0].removesuffix("::self").split("::")) for path in tree.split(",")]


FILES = {module_of(file): file for file in Path("src").rglob("*.rs") if file.stem != "tests"}
CODE = {module: NOT_CODE.sub("", file.read_text()) for module, file in FILES.items()}
IMPORTS = {module: {path[-1]: path for tree in USE.findall(CODE[module]) for path in flatten(tree)} for module in FILES}


def home_of(path: Name, module: Name) -> Name:
    """The module that defines what `path` stands for in `module`. That is `module` for another crate's names."""
    for name in path:
        imported = IMPORTS[module].get(name)
        if name == "crate":
            module = ()
        elif name == "super":
            module = module[:-1]
        elif (*module, name) in FILES:
            module = (*module, name)
        elif imported and imported[0] != name:
            module = home_of(imported, module)
            if module[-1:] != (name,):
                break
        else:
            break
    return module


def files_used_by(module: Name) -> set[Path]:
    paths = re.findall(r"(?<![\w.:])\w+(?:::\w+)*", USE.sub("", CODE[module]))
    # A word on its own that names a module is a variable.
    homes = {(path, home_of(tuple(path.split("::")), module)) for path in set(paths) - {"super", "crate"}}
    return {FILES[home] for path, home in homes if home != module and home[-1:] != (path,)}


def main() -> int:
    try:
        graphlib.TopologicalSorter({file: files_used_by(module) for module, file in FILES.items()}).prepare()
    except graphlib.CycleError as error:
        circle = " -> ".join(str(file) for file in reversed(error.args[1]))
        print(f"These files import each other in a circle: {circle}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
