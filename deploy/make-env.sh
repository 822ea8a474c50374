#!/bin/sh
# Add a random value to .env for each secret of compose.yaml that it lacks. Those that are there are kept.
set -eu
cd "$(dirname "$0")/.."
umask 077
touch .env
for name in POSTGRES_PASSWORD TICKWATCH_TOKEN GRAFANA_PASSWORD; do
    # The line break first, in case the file's last line has none.
    grep -q "^$name=" .env || printf '\n%s=%s\n' "$name" "$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')" >> .env
done
echo "The secrets are in $PWD/.env"
