# Two Tickwatch nodes that run examples/, with all that watches them. First run: deploy/make-env.sh
name: tickwatch

services:
  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: tickwatch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-env.sh first}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that initialises the database listens only on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=tickwatch]
      interval: 2s
      retries: 30

  redis:
    image: redis:8-alpine
    restart: unless-stopped
    # Only a cache, so nothing is saved.
    command: [redis-server, --save, "", --maxmemory, 128mb, --maxmemory-policy, allkeys-lru]

  tickwatch:
    build:
      context: .
      target: example
    restart: unless-stopped
    deploy:
      replicas: 2
    environment:
      TICKWATCH_DATABASE_URL: postgresql://tickwatch:${POSTGRES_PASSWORD:?run deploy/make-env.sh first}@postgres/tickwatch
      TICKWATCH_REDIS_URL: redis://redis:6379/0
      TICKWATCH_TOKEN: ${TICKWATCH_TOKEN:?run deploy/make-env.sh first}
      TICKWATCH_ALERT_URLS: alertmanager://alertmanager:9093
    volumes:
      # The example's tasks read each other's files, whichever node runs them.
      - example:/app/data
    ports:
      # Each replica takes one port of the range.
      - 127.0.0.1:8425-8434:8425
    # Jobs get 25 s, and then their outcomes are stored.
    stop_grace_period: 40s
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    depends_on:
      postgres:
        condition: service_healthy
      redis:
        condition: service_started

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --enable-feature=exemplar-storage
    volumes:
      - ./grafana/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports:
      - 127.0.0.1:9090:9090

  alertmanager:
    image: prom/alertmanager:v0.28.1
    restart: unless-stopped
    volumes:
      - ./deploy/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager
    ports:
      - 127.0.0.1:9093:9093

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run deploy/make-env.sh first}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/overview.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - grafana:/var/lib/grafana
      - ./grafana/dashboards:/var/lib/grafana/dashboards:ro
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
    ports:
      - 127.0.0.1:3000:3000

volumes:
  example:
  postgres:
  prometheus:
  alertmanager:
  grafana:
