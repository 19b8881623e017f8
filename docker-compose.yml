# docker compose up -d                                the service, at http://127.0.0.1:8000
# docker compose run --rm training airport LPMA       train for one airport; the service picks it up
# docker compose --profile replicas up -d replica     two replicas on PostgreSQL, at ports 8001 and 8002

x-restart-and-logs: &restart-and-logs
  restart: unless-stopped
  logging:
    driver: json-file
    options: { max-size: 10m, max-file: "5" }

# A variable with no value here is passed on if it is set in the shell or in .env.
x-proxy: &proxy
  HTTP_PROXY:
  HTTPS_PROXY:
  NO_PROXY:
  http_proxy:
  https_proxy:
  no_proxy:

x-environment: &environment
  <<: *proxy
  WINDVANE_CONFIG: /etc/windvane/settings/${WINDVANE_CONFIG:-windvane.toml}
  WINDVANE_AIRPORTS:
  WINDVANE_ALOFT:
  WINDVANE_API_KEYS:
  WINDVANE_CDS_KEY:
  WINDVANE_CDS_URL:
  WINDVANE_CORS_ORIGINS:
  WINDVANE_DATABASE_URL:
  WINDVANE_FLIGHTS_URL:
  WINDVANE_FLIGHTS_TIME_ZONE:
  WINDVANE_DEFAULT_AIRCRAFT:
  WINDVANE_GFS_ARCHIVE_URL:
  WINDVANE_GFS_LAYOUTS:
  WINDVANE_GFS_MIRRORS:
  WINDVANE_HEARTBEAT_URL:
  WINDVANE_HISTORY_DAYS:
  WINDVANE_IFS_MIRRORS:
  WINDVANE_IFS_LAYOUTS:
  WINDVANE_OPEN_METEO_URL:
  WINDVANE_OPEN_METEO_KEY:
  WINDVANE_OPEN_METEO_MODELS:
  WINDVANE_KEEP_DAYS:
  WINDVANE_LOG_FORMAT:
  WINDVANE_METAR_ARCHIVE_URL:
  WINDVANE_METAR_URL:
  WINDVANE_NCAR_URL:
  WINDVANE_PATH_PREFIX:
  WINDVANE_POLL_SECONDS:
  WINDVANE_PUBLIC_URL:
  WINDVANE_RUNWAYS_URL:
  SSL_CERT_FILE: ${SSL_CERT_FILE:+/run/secrets/ca_certificates}

x-build: &build
  context: .
  dockerfile: docker/Dockerfile
  target: serving
  args: *proxy
  secrets: [ca_certificates]

x-windvane: &windvane
  <<: *restart-and-logs
  build: *build
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: *environment
  secrets: [ca_certificates]
  volumes:
    - data:/data
    # The settings file's directory, not the file: an editor replaces the file, and a mounted file
    # would stay the old one. Compose has no dirname, so both paths end in `/..`.
    - type: bind
      source: ${WINDVANE_SETTINGS_FOLDER:-${WINDVANE_CONFIG:-docker/windvane.toml}/..}
      target: /etc/windvane/settings/${WINDVANE_CONFIG:-windvane.toml}/..
      read_only: true
      bind: { create_host_path: true } # selects the engine's API that normalises the source before checking it

services:
  windvane:
    <<: *windvane
    ports: ["${WINDVANE_BIND:-127.0.0.1}:8000:8000"]

  training:
    <<: *windvane
    build: { <<: *build, target: training }
    profiles: [training]
    restart: "no"

  replica:
    <<: *windvane
    profiles: [replicas]
    deploy: { replicas: 2 }
    ports: ["${WINDVANE_BIND:-127.0.0.1}:8001-8002:8000"]
    environment:
      <<: *environment
      WINDVANE_DATABASE_URL: postgresql://windvane@postgres/windvane
      PGPASSWORD: ${POSTGRES_PASSWORD:-}
    depends_on:
      postgres: { condition: service_healthy }

  postgres:
    <<: *restart-and-logs
    image: docker.io/library/postgres:17
    profiles: [replicas]
    environment:
      POSTGRES_USER: windvane
      POSTGRES_PASSWORD: # PostgreSQL does not start without one
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=windvane]
      interval: 5s
    volumes: ["postgres:/var/lib/postgresql/data"]

volumes:
  data:
  postgres:

secrets:
  ca_certificates:
    file: ${SSL_CERT_FILE:-docker/empty.pem}
