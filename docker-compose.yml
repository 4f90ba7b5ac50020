# Serves the demo and the models in ./models. Both services use one port, so run one at a time.
#
#   docker compose up        on the CPU
#   docker compose up gpu    on an NVIDIA GPU; needs the NVIDIA Container Toolkit

name: splatserve

x-server: &server
  ports:
    # Only this machine can reach these by default. Read docs/security.md before you change that.
    - "${SPLATSERVE_BIND:-127.0.0.1}:${SPLATSERVE_PORT:-50051}:50051"
    - "127.0.0.1:${SPLATSERVE_HTTP_PORT:-8080}:8080" # probes and metrics
  environment: # passed on where they are set
    - SPLATSERVE_RENDER_TOKENS
    - SPLATSERVE_MANAGE_TOKENS
    - SPLATSERVE_LOG_FORMAT
    - SPLATSERVE_LOG_LEVEL
  volumes:
    - ./models:/models:ro
    - home:/home/splatserve # keeps the compiled kernels
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  restart: unless-stopped

services:
  cpu:
    <<: *server
    build: { context: ., target: cpu }

  gpu:
    <<: *server
    build: { context: ., target: cuda }
    profiles: [gpu]
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }

volumes:
  home:
