# The shipped models, Prometheus and Grafana, on loopback. For your own models, add
# docker/compose.production.yml. See docs/operations.md.
name: demur

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-server: &server
  <<: *confined
  environment:
    DEMUR_MODELS: blood,fashion
  stop_grace_period: 30s

services:
  demur:
    <<: *server
    build: { context: ., dockerfile: docker/Dockerfile, target: cpu }
    ports: ["127.0.0.1:8000:8000"]
    networks: { default: { aliases: [demur-replicas] } }

  demur-gpu:
    <<: *server
    profiles: [gpu]
    build: { context: ., dockerfile: docker/Dockerfile, target: gpu }
    ports: ["127.0.0.1:8001:8000"]
    networks: { default: { aliases: [demur-replicas] } }
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  # REVIEW_KEYS=... POSTGRES_PASSWORD=... docker compose --profile review up
  # Neither starts without its secret.
  demur-review:
    <<: *server
    profiles: [review]
    build: { context: ., dockerfile: docker/Dockerfile, target: cpu }
    environment:
      DEMUR_MODELS: blood,fashion
      DEMUR_REVIEW: postgresql://demur@postgres/demur
      DEMUR_REVIEW_KEYS: ${REVIEW_KEYS:-}
      PGPASSWORD: ${POSTGRES_PASSWORD:-}
    ports: ["127.0.0.1:8002:8000"]
    networks: { default: { aliases: [demur-replicas] }, store: {} }
    depends_on: { postgres: { condition: service_healthy } }

  postgres:
    <<: *confined
    profiles: [review]
    image: postgres:17.6
    user: postgres
    tmpfs: [/tmp, "/var/run/postgresql:mode=1777"]
    environment:
      POSTGRES_USER: demur
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [store]
    healthcheck: { test: [CMD, pg_isready, --host=127.0.0.1, --username=demur], interval: 5s, retries: 12 }

  # A dozen pictures, two of them unfamiliar, over and over: the drift alert fires.
  traffic:
    <<: *confined
    profiles: [demo]
    build: { context: ., dockerfile: docker/Dockerfile, target: cpu }
    command: [loadtest, "http://demur:8000", /samples, --model=fashion, --rate=5, --duration=3600]
    volumes: ["./models/samples:/samples:ro"]
    depends_on: { demur: { condition: service_healthy } }
    healthcheck: { disable: true }
    restart: "no"

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./docker/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.1
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # Anyone on this machine may look; there is no administrator to log in as.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/demur.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
    volumes:
      - ./docker/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./docker/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on: [prometheus]

networks:
  store: { internal: true }

volumes:
  postgres:
  prometheus:
  grafana:
