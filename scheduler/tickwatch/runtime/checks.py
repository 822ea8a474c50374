"""Check the names, ids and limits that callers pass in."""

from tickwatch.errors import InvalidArgumentError

# One index covers several name columns, and MySQL limits an index to 768 characters in all.
MAX_NAME_LENGTH = 150
MAX_PAGE = 10_000


def check_name(name: object, field: str = "name", longest: int = MAX_NAME_LENGTH) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= longest and name.isprintable() and name == name.strip()):
        raise InvalidArgumentError(
            f"{field} must be 1 to {longest} printable characters with no space at either end. Got {name!r:.200}.",
            field,
        )
    return name


def check_limit(limit: int) -> int:
    if type(limit) is not int or not 1 <= limit <= MAX_PAGE:
        raise InvalidArgumentError(f"limit must be a whole number from 1 to {MAX_PAGE:,}. Got {limit!r}.", "limit")
    return limit


def is_id(value: object) -> bool:
    return type(value) is int and 0 < value < 2**63


def import_name(definition: object) -> str:
    """Name a class or function as every process does. A child imports the main module under another name."""
    module, name = getattr(definition, "__module__", ""), getattr(definition, "__qualname__", type(definition).__name__)
    return f"{'__main__' if module == '__mp_main__' else module}.{name}"
