"""Runners carry out tasks that are described by data instead of a Python function."""

import os
import pwd
import signal
import subprocess
from collections.abc import Mapping
from typing import Annotated, Any, Protocol, TypeVar
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct

from tickwatch.errors import ConfigurationError, RunnerError

S = TypeVar("S")

# How much of an error response goes into the execution's log.
BODY_EXCERPT = 2_000


class Runner(Protocol):
    """A kind of task. `spec` is what the task was declared with, and `args` what its job was given; both are JSON."""

    @property
    def name(self) -> str: ...

    def check(self, spec: Mapping[str, Any]) -> None:
        """Raise `ConfigurationError` if the spec cannot be run. Called when the task is declared."""

    def run(self, spec: Mapping[str, Any], args: Mapping[str, Any]) -> Any:
        """Do the work in a child process, and return the job's result or raise."""


class PythonRunner:
    """Calls the function at `spec["call"]`, an import path, with the job's arguments."""

    name = "python"

    def check(self, spec: Mapping[str, Any]) -> None:
        _read(spec, _Call)

    def run(self, spec: Mapping[str, Any], args: Mapping[str, Any]) -> Any:
        import pkgutil

        from tickwatch.jobs.codec import Codec

        function = pkgutil.resolve_name(_read(spec, _Call).call)
        codec = Codec(function)
        return codec.taking_names(function)(**codec.decode(msgspec.json.encode(args).decode()))


class ShellRunner:
    """Runs an argument list, with no shell in between. A job's arguments never reach the command."""

    name = "shell"

    def check(self, spec: Mapping[str, Any]) -> None:
        if isinstance(spec.get("command"), str):
            raise ConfigurationError('command must be a list of arguments. For a shell, use ["sh", "-c", "…"].')
        _read(spec, _Command)

    def run(self, spec: Mapping[str, Any], args: Mapping[str, Any]) -> None:
        command = _read(spec, _Command)
        env = (clean_environment() if command.inherit_env else {}) | command.env
        run_command(command.command, cwd=command.cwd, env=env, input=command.input.encode(), **_identity(command.user))


class HttpRunner:
    """Sends one request. Any status outside 200 to 299 fails, once redirects have been followed."""

    name = "http"

    def check(self, spec: Mapping[str, Any]) -> None:
        url = urlsplit(_read(spec, _Request).url)
        if url.scheme not in ("http", "https") or not url.hostname:
            raise ConfigurationError("url must begin with http:// or https:// and name a host.")

    def run(self, spec: Mapping[str, Any], args: Mapping[str, Any]) -> dict[str, int]:
        import httpx2

        request = _read(spec, _Request)
        method = request.method.upper()
        body: dict[str, Any] = {"content" if isinstance(request.body, str) else "json": request.body}
        # Any other part of a URL may be a secret.
        what = f"{method} to {urlsplit(request.url).hostname}"
        try:
            with httpx2.stream(
                method, request.url, headers=request.headers, follow_redirects=True, timeout=None, **body
            ) as response:
                if response.is_success:
                    for _ in response.iter_raw():
                        pass
                    return {"status": response.status_code}
                print(next(response.iter_text(BODY_EXCERPT), ""))
        except httpx2.HTTPError as error:
            raise RunnerError(f"{what} failed: {type(error).__name__}: {error}") from None
        raise RunnerError(f"{what} answered {response.status_code} {response.reason_phrase}", response.status_code)


def clean_environment() -> dict[str, str]:
    """Return this process's environment without Tickwatch's settings, which include its secrets."""
    return {name: value for name, value in os.environ.items() if not name.startswith("TICKWATCH_")}


def run_command(command: list[str], **options: Any) -> None:
    """Run a command to its end and raise unless it succeeds. Errors leave out its arguments, which may be secret."""
    program = os.path.basename(command[0])
    try:
        status = subprocess.run(command, check=False, **options).returncode
    except OSError as error:
        raise RunnerError(f"{program} could not be started: {error}") from None
    if status:
        raise RunnerError(f"{program} {describe_exit(status)}", status)


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"


def built_in_runners() -> dict[str, Runner]:
    runners: list[Runner] = [PythonRunner(), ShellRunner(), HttpRunner()]
    return {runner.name: runner for runner in runners}


class _Call(Struct, forbid_unknown_fields=True):
    call: Annotated[str, Meta(pattern=r"^[\w.]+:[\w.]+$")]


class _Command(Struct, forbid_unknown_fields=True):
    command: Annotated[list[str], Meta(min_length=1)]
    cwd: str | None = None
    env: dict[str, str] = {}
    input: str = ""
    inherit_env: bool = True
    user: str | None = None


class _Request(Struct, forbid_unknown_fields=True):
    url: str
    method: Annotated[str, Meta(pattern=r"^[A-Za-z]+$")] = "GET"
    headers: dict[str, str] = {}
    body: Any = None


SPEC_KEYS = {"python": _Call.__struct_fields__, "shell": _Command.__struct_fields__, "http": _Request.__struct_fields__}


def _identity(user: str | None) -> dict[str, Any]:
    """Return the options that start a process as this user, with that user's groups and none of ours."""
    try:
        account = None if user is None else pwd.getpwnam(user)
    except KeyError:
        raise RunnerError(f"There is no user {user!r} on this machine.") from None
    if account is None or account.pw_uid == os.geteuid():
        return {}
    groups = os.getgrouplist(account.pw_name, account.pw_gid)
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups}


def _read(spec: Mapping[str, Any], kind: type[S]) -> S:
    try:
        return msgspec.convert(spec, kind)
    except msgspec.ValidationError as error:
        raise ConfigurationError(str(error)) from None
