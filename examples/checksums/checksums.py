"""A workflow: hash a folder's files side by side, and write their manifest once someone has approved it.

In this folder, with `tickwatch serve` running:

    python checksums.py start FOLDER
    python checksums.py approve JOB_ID
"""

import hashlib
import sys
from pathlib import Path

from tickwatch import Scheduler, flow

app = Scheduler()

MANIFEST = "SHA256SUMS"


def list_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST)


def write_manifest(folder: Path, sums: dict[Path, str]) -> Path:
    manifest = folder / MANIFEST
    manifest.write_text("".join(f"{digest}  {path.relative_to(folder)}\n" for path, digest in sums.items()))
    return manifest


@app.task(timeout=600)
def checksum(path: Path) -> str:
    """Hash one file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@app.task
def manifest(folder: Path) -> Path:
    """Hash every file, wait for approval, and write the manifest."""
    # In a step, so that files which appear later do not change the children's arguments.
    paths = flow.step("list", list_files, folder)
    digests = checksum.map({"path": path} for path in paths)
    flow.receive("approved", timeout="1d")
    return flow.step("write", write_manifest, folder, dict(zip(paths, digests, strict=True)))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["start", folder]:
            print(manifest.enqueue(Path(folder).resolve()).id)
        case ["approve", job_id]:
            app.jobs.send(int(job_id), "approved")
        case _:
            sys.exit(__doc__)
