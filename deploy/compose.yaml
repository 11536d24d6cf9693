# Fanout's parts on one host. See docs/operations.md.
name: fanout

x-fanout: &fanout
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    FANOUT_DATABASE_URL: postgresql://fanout:${POSTGRES_PASSWORD}@postgres/fanout
    FANOUT_SECRET_KEY: ${FANOUT_SECRET_KEY:?Put the output of openssl rand -hex 32 in deploy/.env}
  volumes:
    - home:/home/fanout # keeps the embedding model
  restart: unless-stopped
  depends_on:
    migrate:
      condition: service_completed_successfully

services:
  postgres:
    image: pgvector/pgvector:pg18
    command: [-c, max_connections=200, -c, shared_buffers=512MB, -c, max_wal_size=4GB]
    environment:
      POSTGRES_USER: fanout
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Put the output of openssl rand -hex 32 in deploy/.env}
    volumes:
      - postgres:/var/lib/postgresql
    shm_size: 1gb
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=fanout]
      interval: 2s
      retries: 60

  migrate:
    <<: *fanout
    command: [migrate]
    restart: "no"
    depends_on:
      postgres:
        condition: service_healthy

  web:
    <<: *fanout
    command: [serve, --host=0.0.0.0]
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 10s
      start_period: 30s

  worker:
    <<: *fanout
    command: [worker, --capabilities=count.py, --processes=2]
    stop_grace_period: 45s # longer than the drain

  indexer:
    <<: *fanout
    command: [indexer]

volumes:
  home:
  postgres:
