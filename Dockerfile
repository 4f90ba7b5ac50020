# docker build -t splatserve:cpu .
# docker build -t splatserve:cuda --target cuda .
#
# The CUDA image needs no NVIDIA base: its libraries come as wheels, and the driver from the host.

ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build-cpu
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*
ENV PIP_NO_CACHE_DIR=1
COPY . /src
RUN python3 -m venv /opt/splatserve \
    && /opt/splatserve/bin/pip wheel --no-deps --wheel-dir /wheels /src \
    && /opt/splatserve/bin/pip install /wheels/*.whl

FROM build-cpu AS build-cuda
RUN /opt/splatserve/bin/pip install "$(echo /wheels/*.whl)[cuda]"

FROM ${BASE_IMAGE} AS runtime
RUN useradd --uid 10001 --create-home splatserve && mkdir /models
ENV PATH=/opt/splatserve/bin:$PATH
USER 10001
# Variables rather than flags, so that `docker run -e` can change each one.
ENV SPLATSERVE_HOST=0.0.0.0 SPLATSERVE_PORT=50051 SPLATSERVE_HTTP_PORT=8080
EXPOSE 50051 8080
HEALTHCHECK --start-period=2m CMD ["python3", "-c", "import http.client, os, sys; \
probe = http.client.HTTPConnection('127.0.0.1', int(os.environ['SPLATSERVE_HTTP_PORT'])); \
probe.request('GET', '/readyz'); sys.exit(probe.getresponse().status != 200)"]
ENTRYPOINT ["splatserve"]
CMD ["serve", "/models"]

FROM runtime AS cuda
COPY --from=build-cuda /opt/splatserve /opt/splatserve
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV SPLATSERVE_BACKEND=cuda

# Last, so that it is the default target.
FROM runtime AS cpu
COPY --from=build-cpu /opt/splatserve /opt/splatserve
ENV SPLATSERVE_BACKEND=cpu
