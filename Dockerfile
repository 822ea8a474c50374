ARG PYTHON_VERSION=3.13

FROM python:${PYTHON_VERSION}-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY scheduler scheduler
COPY health health
COPY dashboards dashboards
COPY service service
RUN python -m venv /opt/tickwatch \
    && /opt/tickwatch/bin/pip install --no-cache-dir --constraint constraints.txt '.[all]'

# Tickwatch alone: the base for an image of your own tasks.
FROM python:${PYTHON_VERSION}-slim AS runtime
RUN apt-get update \
    && apt-get install --yes --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home tickwatch \
    && install --directory --owner tickwatch --group tickwatch /app
COPY --from=build /opt/tickwatch /opt/tickwatch
ENV PATH=/opt/tickwatch/bin:$PATH PYTHONUNBUFFERED=1 TICKWATCH_HOST=0.0.0.0
WORKDIR /app
# By number, so that Kubernetes can check runAsNonRoot.
USER 10001:10001
EXPOSE 8425
# Liveness, not readiness: a restart does not mend a database.
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["python", "-c", \
    "import http.client, os, sys; port = os.environ.get('TICKWATCH_PORT') or 8425; server = http.client.HTTPConnection('127.0.0.1', int(port)); server.request('GET', '/health/live'); sys.exit(server.getresponse().status != 200)"]
# tini reaps the processes that jobs leave behind, and signals Tickwatch alone, so that running jobs get their grace.
ENTRYPOINT ["tini", "--", "tickwatch"]
CMD ["serve"]

FROM runtime AS example
COPY --chown=10001:10001 examples ./
# A volume mounted here takes its owner from this folder.
RUN mkdir data
