"""Settings that name a user's own function or class, as package.module:name."""

import pkgutil
from typing import Any

from pipeline.errors import WigglesError


def is_import_name(name: str) -> bool:
    module, _, attribute = name.partition(":")
    return all(word.isidentifier() for word in (*module.split("."), attribute))


def import_named(key: str, name: str) -> Any:
    """What the setting `key` names."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise WigglesError(f"{key} = {name!r}: {error}") from None
