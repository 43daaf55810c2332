# The project in this folder, on PostgreSQL. Its .env needs RUNWIRE_SOURCE, POSTGRES_PASSWORD and,
# unless langgraph.json has "auth", RUNWIRE_JWT_SECRET or RUNWIRE_JWKS_URL.

services:
  runwire:
    build:
      context: .
      additional_contexts:
        runwire: ${RUNWIRE_SOURCE:?Set it in .env to a clone of Runwire, or its git URL}
    env_file: .env
    environment:
      RUNWIRE_HOST: 0.0.0.0
      RUNWIRE_PORT: 8080
      RUNWIRE_DATABASE: postgresql://runwire@postgres/runwire
      # Apart from the URL, in which some characters would need escaping.
      PGPASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
    ports:
      - 127.0.0.1:8080:8080 # For a proxy with TLS on this machine.
    depends_on:
      postgres:
        condition: service_healthy
    # Steps get RUNWIRE_DRAIN_TIMEOUT, 25 s by default, to finish. Keep this 15 s above it.
    stop_grace_period: 40s
    restart: unless-stopped
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  postgres:
    image: pgvector/pgvector:pg17 # PostgreSQL, with what a store's search by meaning needs.
    environment:
      POSTGRES_USER: runwire
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the first start runs a temporary server that has only a Unix socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=runwire]
      interval: 2s
      start_period: 60s
    restart: unless-stopped

volumes:
  postgres:
