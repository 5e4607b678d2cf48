# MODELS_DIR=/srv/bundles docker compose -f docker-compose.yml -f docker/compose.production.yml up -d
x-own-models: &own-models
  environment:
    DEMUR_MODELS: /models
  volumes:
    - type: bind
      source: ${MODELS_DIR:?Set MODELS_DIR to a folder of bundles}
      target: /models
      read_only: true
      bind: { create_host_path: false }

services:
  demur: *own-models
  demur-gpu: *own-models
  demur-review: *own-models
