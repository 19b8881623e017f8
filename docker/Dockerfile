# docker build -f docker/Dockerfile .                     the service
# docker build -f docker/Dockerfile --target training .   the same, with TensorFlow and windvane-train
#
# Behind a proxy, add --build-arg HTTPS_PROXY, and --secret id=ca_certificates,src=ca.pem if it inspects TLS.
# Compose adds both. Neither is stored in a layer.
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS installer
# Runs a command with the secret's certificates, if there are any.
RUN printf '%s\n' '#!/bin/sh' 'file=/run/secrets/ca_certificates' \
    'if [ -s $file ]; then export SSL_CERT_FILE=$file PIP_CERT=$file; fi' 'exec "$@"' \
    > /usr/local/bin/with-certificates && chmod +x /usr/local/bin/with-certificates
RUN --mount=type=secret,id=ca_certificates \
    python3 -m venv /opt/uv && with-certificates /opt/uv/bin/pip install --no-cache-dir uv==0.14.0
ENV PATH=/opt/uv/bin:$PATH \
    UV_PROJECT_ENVIRONMENT=/opt/windvane \
    UV_PYTHON_DOWNLOADS=never \
    UV_NO_CACHE=1

FROM installer AS build
WORKDIR /src
COPY pyproject.toml uv.lock docker/strip_libraries.py ./
# Removed: the packages' own tests, what only C programs use, and the database of map projections.
RUN --mount=type=secret,id=ca_certificates \
    with-certificates uv sync --frozen --no-dev --extra postgres --no-install-project \
    && cd /opt/windvane/lib/*/site-packages \
    && rm -rf numpy/*/tests pandas/tests xarray/tests \
        onnxruntime/capi/libonnxruntime.so* eccodeslib/bin eckitlib/include eckitlib/share/proj \
    && python3 /src/strip_libraries.py . \
    && python3 -m compileall -qq .
COPY README.md LICENSE ./
COPY app app
COPY model model
COPY training training
RUN --mount=type=secret,id=ca_certificates \
    with-certificates uv sync --frozen --no-dev --extra postgres --no-editable --compile-bytecode

FROM build AS build-training
RUN --mount=type=secret,id=ca_certificates \
    with-certificates uv sync --frozen --no-dev --all-extras --no-editable --compile-bytecode

FROM ${BASE} AS runtime
RUN useradd --uid 10001 --create-home windvane && install -d -o windvane -g windvane /data
ENV PATH=/opt/windvane/bin:$PATH \
    WINDVANE_DATA_DIR=/data \
    PYTHONUNBUFFERED=1
USER 10001
WORKDIR /data
VOLUME /data

FROM runtime AS training
COPY --from=build-training /opt/windvane /opt/windvane
ENTRYPOINT ["windvane-train"]
CMD ["--help"]

FROM runtime AS serving
COPY --from=build /opt/windvane /opt/windvane
EXPOSE 8000
# http.client, because it ignores the proxy variables.
HEALTHCHECK --interval=30s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["windvane"]
CMD ["serve", "--host", "0.0.0.0"]
