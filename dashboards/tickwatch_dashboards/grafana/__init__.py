"""The source of grafana/. Generating needs the development dependencies; using the files does not."""
