# An image of the LangGraph project in this folder, served by Runwire:
#
#   docker build --build-context runwire=<a clone of Runwire, or its git URL> --tag agent .

ARG PYTHON_VERSION=3.12

# --build-context takes the place of this, so that the name is never looked up in a registry.
FROM scratch AS runwire

FROM node:24-trixie-slim AS node


FROM python:${PYTHON_VERSION}-trixie AS wheel
# Only the console's build needs Node.
COPY --from=node /usr/local /opt/node
ENV PATH=$PATH:/opt/node/bin
COPY --from=runwire . /runwire
# Runwire would also build without its console, and only warn.
RUN pip wheel --no-deps --wheel-dir /wheels /runwire \
 && test -f /runwire/gateway/runwire/static/index.html


FROM python:${PYTHON_VERSION}-trixie AS build
ARG RUNWIRE_EXTRAS=postgres,otel,encryption
ENV UV_PYTHON=/opt/venv UV_PROJECT_ENVIRONMENT=/opt/venv UV_COMPILE_BYTECODE=1 UV_LINK_MODE=copy
RUN pip install --no-cache-dir uv && python -m venv --without-pip /opt/venv
COPY --from=wheel /wheels /wheels
WORKDIR /app
COPY . .
# In case the project has a .dockerignore of its own that lets these through.
RUN find . \( -name .env -o -name '.env.*' -o -name '*.env' -o -name .git \
      -o -name .runwire -o -name .langgraph_api \) -prune -exec rm -rf {} + \
 && chmod -R a+rX .
# Locked versions come first, and stay unless Runwire needs a newer one.
RUN --mount=type=cache,target=/root/.cache/uv set -e; \
    if [ -f uv.lock ]; then uv sync --frozen --no-dev --no-install-project; fi; \
    set -- "$(ls /wheels/runwire-*.whl)[$RUNWIRE_EXTRAS]"; \
    if [ -f requirements.txt ]; then set -- "$@" -r requirements.txt; fi; \
    if [ -f setup.py ] || grep -qs '^\[build-system\]' pyproject.toml; then set -- "$@" -e .; \
    elif grep -qs '^\[project\]' pyproject.toml; then set -- "$@" -r pyproject.toml; fi; \
    uv pip install "$@"


FROM python:${PYTHON_VERSION}-slim-trixie
COPY --from=build /opt/venv /opt/venv
COPY --from=build /app /app
WORKDIR /app
# The server can write its SQLite files and its home, but not the code.
RUN useradd --create-home --uid 10001 runwire && install -d -o runwire -g runwire /app/.runwire
VOLUME /app/.runwire
USER 10001
# On this address, Runwire refuses to start until it is given auth.
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1 RUNWIRE_HOST=0.0.0.0 PORT=8080
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD python -c "\
import http.client, sys; \
server = http.client.HTTPConnection('127.0.0.1', ${RUNWIRE_PORT:-$PORT}); \
server.request('GET', '/health'); \
sys.exit(server.getresponse().status != 200)"
CMD ["runwire", "serve"]
