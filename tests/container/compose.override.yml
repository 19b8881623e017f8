# Merged over docker-compose.yml by the container tests. Ports are ephemeral, so a real service can keep running.
x-tested: &tested
  image: windvane-test
  ports: !override ["127.0.0.1::8000"]
  build:
    args: { BASE: "${BASE_IMAGE:-docker.io/library/python:3.11-slim-bookworm}" }
    network: host

services:
  windvane: *tested
  replica: *tested
  postgres:
    image: ${POSTGRES_IMAGE:-docker.io/library/postgres:17}
  sources:
    image: windvane-test
    init: true
    entrypoint: [python, /sources/serve_sources.py]
    volumes: ["./sources:/sources:ro"]
