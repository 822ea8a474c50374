"""What is known about common programs, for naming a line after the one that does its work."""

from typing import NamedTuple


class Usage(NamedTuple):
    """How to get past a program's own arguments. At an option that is not listed, the search stops."""

    options: str = ""  # One that takes a value ends in "=".
    operands: int = 0  # How many words come between the options and what it runs, such as flock's file.
    script: str = ""  # The options whose value is a line of shell.


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SHELL = Usage("-l -e -u -x -v -i -f --login --norc --noprofile -o= -O=", script="-c")
_CONTAINER = (
    "-i -t -d -T --rm --init --no-deps --no-TTY --interactive --tty --detach --privileged "
    "-u= -e= -w= -v= -p= --user= --env= --env-file= --workdir= --volume= --name= --network= --net="
)
_COMPOSE = Usage("-f= -p= --file= --project-name= --project-directory= --env-file= --profile=")
_AS_USER = "-l -m -p - --login -s= -g= --shell="

# Programs that run another. Two words are a program and its subcommand.
WRAPPERS = {
    **dict.fromkeys(("sh", "bash", "dash", "ash", "zsh", "ksh"), _SHELL),
    **dict.fromkeys(
        ("exec", "nohup", "busybox", "cronic", "run-one", "with-contenv", "unbuffer", "dumb-init"), Usage()
    ),
    **dict.fromkeys(("bundle exec", "poetry run", "pipenv run", "pdm run", "rbenv exec", "pyenv exec"), Usage()),
    **dict.fromkeys(("gosu", "su-exec", "setuidgid", "s6-setuidgid", "envdir", "chroot"), Usage(operands=1)),
    **dict.fromkeys(("docker exec", "podman exec", "compose exec", "compose run"), Usage(_CONTAINER, 1)),
    **dict.fromkeys(("docker run", "podman run"), Usage(_CONTAINER, 1)),
    "env": Usage("-i - -u= -C= --unset= --chdir="),
    "nice": Usage("-n= --adjustment="),
    "ionice": Usage("-t -c= -n= --class= --classdata="),
    "chrt": Usage("-i -b -o --idle --batch", 1),
    "taskset": Usage("-c", 1),
    "time": Usage("-p -v -a -f= -o="),
    "timeout": Usage("-v --foreground --preserve-status -s= -k= --signal= --kill-after=", 1),
    "flock": Usage("-n -x -s -e -o -F --nb --nonblock --exclusive --verbose -w= -E= --wait= --timeout=", 1, "-c"),
    "setlock": Usage("-n -N -x -X", 1),
    "lockf": Usage("-k -s -t=", 1),
    "chronic": Usage("-e -v"),
    "setsid": Usage("-f -w"),
    "stdbuf": Usage("-i= -o= -e="),
    "sudo": Usage("-E -H -n -i -s -u= -g= --user="),
    "doas": Usage("-n -u="),
    "su": Usage(_AS_USER, 1, "-c --command"),
    "runuser": Usage(f"{_AS_USER} -u=", 1, "-c --command"),
    "systemd-cat": Usage("-t= -p="),
    "xvfb-run": Usage("-a -s= -n="),
    "screen": Usage("-d -m -L -S="),
    "sshpass": Usage("-e -p= -f="),
    "ssh": Usage("-q -t -T -n -i= -p= -l= -o= -F=", 1),
    "runitor": Usage("-uuid= -slug= -ping-key= -api-url= -quiet -silent"),
    "cronitor exec": Usage("--no-stdout", 1),
    "uv run": Usage("-q --frozen --locked --no-sync --script --project= --directory= --with= --env-file="),
    "conda run": Usage("--no-capture-output -n= -p= --name="),
    "npx": Usage("-y --yes"),
}

# Programs that run a file. Version numbers are left out. Code given in an option, as to `python -c`, is never read.
INTERPRETERS = {
    **dict.fromkeys(("python", "pypy"), Usage("-u -B -O -E -s -S -I -q -m -W= -X=")),
    **dict.fromkeys(("php", "php-cli", "php-cgi"), Usage("-q -f -n -d= -c= --define=")),
    **dict.fromkeys(("node", "nodejs", "tsx", "ts-node"), Usage("--no-warnings -r= --require= --import=")),
    "ruby": Usage("-w -S -I= -r="),
    "perl": Usage("-w -T -I= -M="),
    "java": Usage("-jar -server -cp= -classpath= -X= -D="),
    "Rscript": Usage("--vanilla"),
    "pwsh": Usage("-File -NoProfile"),
    **dict.fromkeys(
        ("lua", "dotnet", "mono", "julia", "tclsh", "expect", "go run", "deno run", "bun run", "bun"), Usage()
    ),
}

# Programs whose first operand is a subcommand, and so is no secret.
WITH_SUBCOMMANDS = {
    **dict.fromkeys(
        _words(
            "django manage.py django-admin artisan console cake yii spark craft magento occ drush rake rails flask "
            "celery airflow mix composer certbot letsencrypt certbot-auto borg borgmatic rclone gitlab-rake "
            "gitlab-backup tootctl apt apt-get yum dnf apk brew pip snap flatpak pihole zpool zfs btrfs service "
            "systemctl supervisorctl pm2 aws gcloud gsutil s3cmd kubectl docker podman bundle poetry uv"
        ),
        Usage("-q -s -y -v -n --silent --quiet --user --no-interaction"),
    ),
    **dict.fromkeys(("npm", "yarn", "pnpm"), Usage("-s --silent --prefix= --cwd=")),
    "compose": _COMPOSE,
    "git": Usage("-C= -c="),
    "make": Usage("-s -C= -f= -j="),
    "restic": Usage("-q -v --quiet -r= -p= --repo= --password-file="),
    "wp": Usage("--quiet --allow-root"),
}
# Of those, the ones whose second operand says what they act on, as in `systemctl restart nginx`.
WITH_TWO_WORDS = {"systemctl", "service", "supervisorctl", "pm2", "docker", "podman", "aws", "wp", "zpool", "btrfs"}

# Any other program's argument could be a password, so it is used only if it is made of these words.
SAFE_WORDS = _words(
    "all archive backup backups build cache check clean cleanup clear collect cron daily data database db "
    "deploy digest down download dump email emails expire export fetch files flush full generate hourly "
    "import incremental index init invoices job jobs log logs mail migrate monitor monthly nightly notify off "
    "on poll process prune publish pull purge push queue rebuild refresh reindex reload reminders renew "
    "report reports reset restart restore rotate run scan schedule scrape scrub send sessions snapshot start "
    "stats status stop sync task tasks up update upgrade upload users vacuum verify weekly worker yearly"
)

# These prepare for the command that does the work, or decide whether it runs.
PREPARATIONS = _words(
    "[ test command which type cd pushd popd . source export set umask ulimit sleep true false : exit wait "
    "pgrep pidof ps mountpoint on_ac_power systemd-detect-virt workon activate eval"
)
# These often stand around it, to log or to report, and name a line only if it has nothing else.
HELPERS = _words(
    "echo printf date cat mkdir touch rm ping curl wget logger tee mail mailx sendmail ts grep egrep sed awk "
    "cut tr head tail sort uniq wc jq xargs gzip perl"
)
