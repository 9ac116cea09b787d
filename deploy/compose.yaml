# Not run by this project's tests. The password goes into a URL, so keep it to letters and digits.
x-erstwhile: &erstwhile
  build: {context: .., dockerfile: deploy/Dockerfile}
  environment:
    ERSTWHILE_STORE: postgresql://erstwhile:${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}@database/erstwhile
  volumes: [models:/data]
  depends_on:
    database: {condition: service_healthy}
  restart: unless-stopped
  stop_grace_period: 30s

services:
  server:
    <<: *erstwhile
    ports: ["127.0.0.1:8377:8377"]
    command: [serve, --host, 0.0.0.0, --allow-host, server]

  worker:
    <<: *erstwhile
    command: [worker]
    healthcheck: {disable: true}

  database:
    image: pgvector/pgvector:pg18
    environment:
      POSTGRES_USER: erstwhile
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes: [database:/var/lib/postgresql]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, erstwhile]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  database:
  models:
