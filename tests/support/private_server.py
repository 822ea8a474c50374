"""The life cycle that all private servers share."""

import atexit
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from glob import glob
from pathlib import Path

import psutil

from tests.support.ports import free_port
from tests.support.waiting import wait_until

_USUAL_PLACES = (
    "/usr/lib/postgresql/*/bin",
    "/usr/sbin",
    "/usr/local/sbin",
    *(
        f"{homebrew}/{folder}"
        for homebrew in ("/opt/homebrew", "/usr/local", "/home/linuxbrew/.linuxbrew")
        for folder in ("bin", "sbin", "opt/postgresql*/bin", "opt/mariadb*/bin")
    ),
)


class MissingServer(Exception):
    """A server's program is not installed."""


def find_program(*names, package):
    """Return the path of the first of these programs that is installed, or raise `MissingServer`."""
    places = [folder for pattern in _USUAL_PLACES for folder in sorted(glob(pattern), reverse=True)]
    for name in names:
        if found := shutil.which(name) or shutil.which(name, path=os.pathsep.join(places)):
            return found
    raise MissingServer(f"{names[0]} is not installed. On Debian: apt-get install {package}")


class PrivateServer:
    """A server on its own port and folder. `with` starts it; leaving ends it and deletes its data."""

    package = ""
    refuses_root = False
    stop_signal = signal.SIGTERM
    discard_signal = signal.SIGKILL

    def __init__(self):
        self.port = free_port()
        self.directory = None
        self.process = None

    def __enter__(self):
        self.directory = Path(tempfile.mkdtemp(prefix=f"tickwatch-{type(self).__name__.lower()}-"))
        self._owner = os.getpid()
        atexit.register(self.close)
        try:
            if account := self._account():
                os.chown(self.directory, account["user"], account["group"])
            self._prepare()
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def start(self):
        """Start on the same port and data as before, and wait until it answers."""
        if self.running:
            return
        self.process = self._spawn(self._command())

        def answers():
            if not self.running:
                raise RuntimeError(f"{type(self).__name__} exited while starting:\n{self.log()}")
            return self._answers()

        wait_until(answers, timeout=60, message=lambda: f"{type(self).__name__} to answer:\n{self.log()}")

    def stop(self):
        """Shut down cleanly."""
        self._end(self.stop_signal)

    def crash(self):
        """Kill the server and its children with no warning."""
        if not self.running:
            return
        self.freeze()  # So that it starts no child after they have been listed.
        children = psutil.Process(self.process.pid).children(recursive=True)
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        self.process.kill()
        self.process.wait()
        wait_until(lambda: all(map(_has_ended, children)), message="the server's children to end")

    def freeze(self):
        """Hang the main process: connections stay open and get no answer."""
        self.process.send_signal(signal.SIGSTOP)
        process = psutil.Process(self.process.pid)
        wait_until(lambda: process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE))

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def log(self):
        return (self.directory / "server.log").read_text(errors="replace")

    def close(self):
        # A forked child inherits the exit handlers, but the server is its parent's.
        if self.directory is None or self._owner != os.getpid():
            return
        atexit.unregister(self.close)
        self._end(self.discard_signal)
        shutil.rmtree(self.directory)
        self.directory = None

    def _prepare(self):
        """Create the data or configuration, once."""

    def _command(self):
        raise NotImplementedError

    def _answers(self):
        raise NotImplementedError

    def _program(self, *names):
        return find_program(*names, package=self.package)

    def _write(self, name, text):
        path = self.directory / name
        path.write_text(text)
        path.chmod(0o644)

    def _account(self):
        if not self.refuses_root or os.geteuid() != 0:
            return {}
        nobody = pwd.getpwnam("nobody")
        return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def _spawn(self, command):
        with (self.directory / "server.log").open("ab") as log:
            return subprocess.Popen(
                command,
                cwd=self.directory,
                env={"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C", "TMPDIR": str(self.directory)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **self._account(),
            )

    def _run(self, command):
        self.process = self._spawn(command)
        if self.process.wait() != 0:
            raise RuntimeError(f"{command[0]} failed:\n{self.log()}")

    def _end(self, signal_number):
        if not self.running:
            return
        self.process.send_signal(signal_number)
        self.thaw()
        try:
            self.process.wait(30)
        except subprocess.TimeoutExpired:
            self.crash()


def _has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
