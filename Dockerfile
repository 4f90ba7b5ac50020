# docker build -t splatserve:cpu .
# docker build -t splatserve:cuda --target cuda .
#
# The CUDA image needs no NVIDIA base: its libraries come as wheels, and the driver from the host.

# Any Debian or Ubuntu image that has Python 3.11 or later, with venv and headers.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build-cpu
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*
# pip stays outside the environment that is shipped.
RUN python3 -m venv /opt/pip && python3 -m venv --without-pip /opt/splatserve
COPY deploy/constraints.txt /constraints.txt
RUN --mount=type=cache,target=/root/.cache/pip \
    /opt/pip/bin/pip install --constraint /constraints.txt pip cmake nanobind ninja scikit-build-core
ENV PATH=/opt/pip/bin:$PATH
COPY . /src
RUN pip wheel --no-deps --no-build-isolation --wheel-dir /wheels /src
# EXTRAS=video adds H.264. It is left out because PyAV's wheel bundles codecs under the GPL.
ARG EXTRAS=""
RUN --mount=type=cache,target=/root/.cache/pip \
    pip --python /opt/splatserve install --constraint /constraints.txt \
    "$(echo /wheels/*.whl)${EXTRAS:+[$EXTRAS]}"

FROM build-cpu AS build-cuda
RUN --mount=type=cache,target=/root/.cache/pip \
    pip --python /opt/splatserve install --constraint /constraints.txt "$(echo /wheels/*.whl)[cuda]"

FROM ${BASE_IMAGE} AS runtime
RUN groupadd --gid 10001 splatserve \
    && useradd --uid 10001 --gid 10001 --create-home splatserve \
    && mkdir /models
ENV PATH=/opt/splatserve/bin:$PATH HOME=/home/splatserve
USER 10001:10001
# Prepared generators and compiled kernels. Only this and /tmp need to be writable.
VOLUME /home/splatserve
# Variables rather than flags, so that `docker run -e` can change each one.
ENV SPLATSERVE_HOST=0.0.0.0 SPLATSERVE_PORT=50051 SPLATSERVE_HTTP_PORT=8080
# Large messages are mapped and freed with the GIL held, which is far quicker in huge pages.
ENV GLIBC_TUNABLES=glibc.malloc.hugetlb=1
EXPOSE 50051 8080
HEALTHCHECK --interval=10s --start-period=2m CMD ["python3", "-c", "import http.client, os, sys; \
probe = http.client.HTTPConnection('127.0.0.1', int(os.environ['SPLATSERVE_HTTP_PORT'])); \
probe.request('GET', '/readyz'); sys.exit(probe.getresponse().status != 200)"]
ENTRYPOINT ["splatserve"]
CMD ["serve", "/models"]

FROM runtime AS cuda
COPY --from=build-cuda /opt/splatserve /opt/splatserve
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility SPLATSERVE_BACKEND=cuda

# Last, so that it is the default target.
FROM runtime AS cpu
COPY --from=build-cpu /opt/splatserve /opt/splatserve
ENV SPLATSERVE_BACKEND=cpu
