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
EXPOSE 50051
ENTRYPOINT ["splatserve"]

FROM runtime AS cuda
COPY --from=build-cuda /opt/splatserve /opt/splatserve
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
CMD ["serve", "/models", "--host", "0.0.0.0", "--port", "50051", "--backend", "cuda"]

# Last, so that it is the default target.
FROM runtime AS cpu
COPY --from=build-cpu /opt/splatserve /opt/splatserve
CMD ["serve", "/models", "--host", "0.0.0.0", "--port", "50051", "--backend", "cpu"]
