# From the repository's root: docker build -f deploy/Dockerfile -t upperhand .
FROM python:3.12-slim-bookworm AS build
RUN pip install --no-cache-dir uv==0.14.0
ENV UV_PROJECT_ENVIRONMENT=/opt/upperhand UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /src
# Dependencies first, so that a change to the source does not fetch them again.
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --no-dev --no-install-project
COPY README.md LICENSE* ./
COPY worker worker
RUN uv sync --frozen --no-dev --no-editable

FROM python:3.12-slim-bookworm
RUN useradd --uid 10001 --no-log-init --create-home --home-dir /var/lib/upperhand upperhand
COPY --from=build /opt/upperhand /opt/upperhand
ENV PATH=/opt/upperhand/bin:$PATH \
    UPPERHAND_CONFIG=/etc/upperhand/upperhand.toml \
    UPPERHAND_DATA_DIR=/var/lib/upperhand/data \
    UPPERHAND_HTTP__BIND=0.0.0.0:6066 \
    UPPERHAND_HTTP__TRAINER_BIND=0.0.0.0:6067 \
    NUMBA_CACHE_DIR=/var/lib/upperhand/numba
USER 10001:10001
WORKDIR /var/lib/upperhand
EXPOSE 6066 6067
ENTRYPOINT ["upperhand"]
CMD ["run"]
