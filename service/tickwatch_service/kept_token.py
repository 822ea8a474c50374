"""Keep the token that `serve` makes for itself, so that a restart signs nobody out."""

import hashlib
import logging
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

logger = logging.getLogger("tickwatch")


def kept_token(port: int) -> str:
    """Return this user's token for the working directory and a port. It lies outside the project, away from Git."""
    token = secrets.token_urlsafe(32)
    try:
        name = os.fsencode(f"{os.getcwd()} {port}")
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
        path = state / "tickwatch" / f"token-{hashlib.sha256(name).hexdigest()[:16]}"
        return _read(path) or _keep(path, token)
    except (OSError, RuntimeError) as error:
        logger.warning("The token cannot be kept, so a restart will sign you out. Set TICKWATCH_TOKEN. %s", error)
        return token


def _read(path: Path) -> str | None:
    """Return the token in a file. One that is empty, or that others could have read or written, is deleted."""
    with suppress(FileNotFoundError):
        status = path.stat()
        private = status.st_uid == os.geteuid() and not status.st_mode & 0o077
        if private and (token := path.read_text(errors="replace").strip()):
            return token
        path.unlink()
    return None


def _keep(path: Path, token: str) -> str:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    # A temporary file is readable by its owner only. Of two servers that start together, the first to link it wins.
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as file, suppress(FileExistsError):
        print(token, file=file, flush=True)
        os.link(file.name, path)
    return _read(path) or token
