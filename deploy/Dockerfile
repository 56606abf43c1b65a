# This file has not been built or run: no container engine was at hand where it was written.
# From the project's root: docker build -f deploy/Dockerfile -t zeek-bridge .
FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY signatures signatures
COPY zeek_bridge zeek_bridge
RUN python -m venv /opt/zeek-bridge && /opt/zeek-bridge/bin/pip install --no-cache-dir .

FROM python:3.11-slim-bookworm
COPY --from=build /opt/zeek-bridge /opt/zeek-bridge
RUN useradd --uid 10001 --no-create-home zeek-bridge \
    && install -d -m 700 -o zeek-bridge -g zeek-bridge /var/lib/zeek-bridge /var/cache/zeek-bridge
ENV PATH=/opt/zeek-bridge/bin:$PATH \
    ZEEK_BRIDGE_STATE=/var/lib/zeek-bridge \
    NUMBA_CACHE_DIR=/var/cache/zeek-bridge \
    POLARS_MAX_THREADS=2
USER 10001
VOLUME ["/var/lib/zeek-bridge", "/var/cache/zeek-bridge"]
HEALTHCHECK --interval=1m --start-period=10m CMD ["zeek-bridge", "status", "--check"]
ENTRYPOINT ["zeek-bridge"]
CMD ["run"]
