"""Name the sources of definitions, and decide whose definitions are in force when several workers share an app.

A source is an app's module, a config file or a crontab. Its text has a kind, a name and a digest of its folder.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from tickwatch.repository.records import TaskRow

# The names of the tasks in each source.
Sources = Mapping[str, Collection[str]]


def file_source(kind: str, path: str | Path, name: str | None = None) -> str:
    folder, file = os.path.split(os.path.abspath(path))
    # Names that are not UTF-8 could not be stored.
    label = os.fsencode(name or file).decode(errors="replace")
    return f"{kind} {label} @{hashlib.sha256(os.fsencode(folder)).hexdigest()[:8]}"


def module_source(namespace: Mapping[str, Any]) -> str:
    """Name a module, given its globals, in the same way whether it was imported or run as a program."""
    name, file = namespace.get("__name__", "__main__"), namespace.get("__file__") or os.sep
    if name in ("__main__", "__mp_main__"):
        name = getattr(namespace.get("__spec__"), "name", name)
    if name in ("__main__", "__mp_main__"):
        name = Path(file).stem or name
    return file_source("module", file, name)


def label_of(source: str) -> str:
    """Return the kind and name of a source, such as `module tasks`."""
    return source.rpartition(" @")[0]


def in_force(fleet: Sequence[Sources]) -> list[Sources]:
    """Given each worker's sources, oldest worker first, leave out those of which a newer worker has a version."""
    # Most workers of a fleet are alike, and the newest of each kind stands for all of them.
    newer: list[Sources] = []
    kept: list[Sources] = []
    for sources in reversed(fleet):
        if sources in newer:
            kept.append({})
            continue
        replaced = {source for other in newer for source in _shared(sources, other)}
        kept.append({source: names for source, names in sources.items() if source not in replaced})
        newer.append(sources)
    return kept[::-1]


def names_in(*workers: Sources) -> set[str]:
    return {name for sources in workers for names in sources.values() for name in names}


def from_same_sources(tasks: Sequence[TaskRow], own: Sources, kept: Collection[str]) -> set[str]:
    """Name the tasks that came from any version of the sources `kept`, which are among a process's `own`."""
    stored: dict[str, list[str]] = defaultdict(list)
    for task in tasks:
        # A task that schema version 1 stored has no source until some worker defines it.
        if task.source:
            stored[task.source].append(task.name)
    return {name for source in _shared(stored, own, kept) for name in stored[source]}


def _shared(ours: Sources, theirs: Sources, among: Collection[str] | None = None) -> set[str]:
    """Return those of our sources that are versions of one of theirs.

    Two with one name in different folders are releases of one project if those folders have a task in common.
    Otherwise they are two projects that each have, say, a `tasks.py`.
    """
    our_folders, their_folders = _by_folder(ours), _by_folder(theirs)
    return {
        one
        for one in ours
        for other in (theirs if among is None else among)
        if one == other
        or (label_of(one) == label_of(other) and our_folders[_folder_of(one)] & their_folders[_folder_of(other)])
    }


def _by_folder(sources: Sources) -> dict[str, set[str]]:
    folders: dict[str, set[str]] = defaultdict(set)
    for source, names in sources.items():
        folders[_folder_of(source)].update(names)
    return folders


def _folder_of(source: str) -> str:
    return source.rpartition(" @")[2]
