"""A checksum of a user's own network or loss, so that old weights never meet new code."""

import ast
import importlib.util
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from pipeline.config.keys import digest
from pipeline.config.users_code import import_named

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def source_checksum(key: str, setting: str) -> str:
    """Of the statements that define what a setting names, and each name which they use.

    Imports are followed into the user's own modules, but not into libraries. Comments, formatting
    and unrelated definitions in the same files do not count.
    """
    import_named(key, setting)
    module, _, name = setting.partition(":")
    own_package = module.partition(".")[0]
    modules: dict[str, list[ast.stmt]] = {module: _statements(module, own_package)}
    names: set[str] = {name}
    reached: dict[ast.stmt, str] = {}
    while new := [
        (home, statement)
        for home, statements in modules.items()
        for statement in statements
        if statement not in reached and _concerns(statement, names)
    ]:
        for home, statement in new:
            reached[statement] = f"{home}: {ast.unparse(statement)}"
            names.update(_names_in(statement))
            for imported in set(_imports(statement, home)) - modules.keys():
                modules[imported] = _statements(imported, own_package)
    return digest({"statements": sorted(reached.values())})


def _concerns(statement: ast.stmt, names: set[str]) -> bool:
    if isinstance(statement, _DEFINITIONS):
        return statement.name in names
    if isinstance(statement, ast.Import | ast.ImportFrom):
        bound = {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
        return "*" in bound or not names.isdisjoint(bound)
    if isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test):
        return False
    # Anything else may set a name or change its value. An assignment counts by its targets.
    parts = statement.targets if isinstance(statement, ast.Assign) else [statement]
    return any(not names.isdisjoint(_names_in(part)) for part in parts)


def _names_in(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name):
                yield name


def _imports(statement: ast.stmt, home: str) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            spec = importlib.util.find_spec(home)
            relative = "." * node.level + (node.module or "")
            yield (source := importlib.util.resolve_name(relative, spec.parent if spec else None))
            # Each name may be a module of that package.
            yield from (f"{source}.{alias.name}" for alias in node.names)


def _statements(module: str, own_package: str) -> list[ast.stmt]:
    """None for a library, or for a name that is not a Python file's."""
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return []
    if spec is None or (file := Path(spec.origin or "")).suffix != ".py":
        return []
    package = module.partition(".")[0]
    is_library = (
        package == "pipeline"
        or file.is_relative_to(sysconfig.get_path("stdlib"))
        or not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    )
    return [] if is_library and package != own_package else ast.parse(file.read_bytes()).body
