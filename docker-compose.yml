# Temporal on PostgreSQL, its UI, a trace viewer, and workers. See docs/fleet.md.
name: timeward

x-database-password: &database-password ${POSTGRES_PASSWORD:-temporal}

services:
  postgres:
    image: postgres:16.4-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: *database-password
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, temporal]
      interval: 3s
      retries: 40

  schema:
    image: temporalio/admin-tools:1.31.0
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      SQL_PASSWORD: *database-password
    entrypoint: [sh, -euc]
    command:
      - |
        prepare() {
          sql="temporal-sql-tool --plugin postgres12 --ep postgres -p 5432 -u temporal --db $$1"
          $$sql create
          $$sql setup-schema -v 0.0
          $$sql update-schema -d "/etc/temporal/schema/postgresql/v12/$$2/versioned"
        }
        prepare temporal temporal
        prepare temporal_visibility visibility

  temporal:
    image: temporalio/server:1.31.0
    restart: unless-stopped
    depends_on:
      schema: {condition: service_completed_successfully}
    environment:
      DB: postgres12
      DB_PORT: 5432
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: *database-password
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/settings.yaml
    # The server puts the password between quotes in its YAML, so a quote or a backslash in it must be escaped.
    command:
      - sh
      - -euc
      - |
        POSTGRES_PWD=$$(printf %s "$$POSTGRES_PWD" | sed 's/["\\]/\\&/g')
        exec /etc/temporal/entrypoint.sh
    configs: [{source: settings, target: /etc/temporal/settings.yaml}]
    ports: ["127.0.0.1:7233:7233"]
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
      interval: 3s
      retries: 40

  namespace:
    image: temporalio/admin-tools:1.31.0
    depends_on:
      temporal: {condition: service_healthy}
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_NAMESPACE: default
    entrypoint: [sh, -euc]
    command:
      - |
        for try in $$(seq 60); do
          temporal operator namespace describe && exit
          temporal operator namespace create --namespace "$$TEMPORAL_NAMESPACE" --retention 30d || sleep 2
        done
        exit 1

  ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    depends_on:
      temporal: {condition: service_healthy}
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/"]
      interval: 10s

  traces:
    image: jaegertracing/all-in-one:1.63.0
    restart: unless-stopped
    environment:
      COLLECTOR_OTLP_HTTP_HOST_PORT: 0.0.0.0:4318
    ports: ["127.0.0.1:16686:16686"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:14269/"]
      interval: 10s

  worker:
    build: .
    init: true
    restart: unless-stopped
    # Longer than any hard deadline of the agent, its model's included, so that running calls finish.
    stop_grace_period: 16m
    depends_on:
      namespace: {condition: service_completed_successfully}
    # For the keys of other providers, and the secrets and variables of tools.
    env_file: [{path: worker.env, required: false}]
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      ANTHROPIC_API_KEY:
      ANTHROPIC_AUTH_TOKEN:
      ANTHROPIC_BASE_URL:
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
      AWS_REGION:
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_SESSION_TOKEN:
      AWS_BEARER_TOKEN_BEDROCK:
      TIMEWARD_ENCRYPTION_KEY:
      OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: http://traces:4318/v1/traces
    volumes:
      - ${AGENT_FOLDER:-./examples/fleet}:/agent:ro
      - worker-home:/home/worker

configs:
  settings:
    content: |
      history.transferProcessorMaxPollRPS: [{value: 10000}]
      system.enableActivityEagerExecution: [{value: true}]

volumes:
  database:
  worker-home:
