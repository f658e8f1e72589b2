# Worker images. Build them with `docker compose build`, which takes the versions from .env.
ARG PYTHON_VERSION
ARG BEAM_VERSION

FROM apache/beam_python${PYTHON_VERSION}_sdk:${BEAM_VERSION} AS worker
ARG BEAM_VERSION
# More requirements, separated by spaces: a teacher's framework, or the launcher's image libraries.
ARG PACKAGES=""
WORKDIR /opt/beam-pipelines
COPY pyproject.toml setup.py README.md ./
COPY beam_pipelines beam_pipelines
COPY transforms transforms
# Naming Beam keeps pip from replacing the version that the image's boot program belongs to.
# hadolint ignore=DL3013,SC2086
RUN python -m pip install --no-cache-dir "apache-beam==${BEAM_VERSION}" ".[gcp,aws]" ${PACKAGES}
WORKDIR /
# Runners start a process for each core, so each gets one native thread.
ENV OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

FROM worker AS gpu
ARG GPU_PACKAGES
# These wheels bring CUDA's libraries. Only the driver comes from the host.
# hadolint ignore=DL3013,SC2086
RUN python -m pip install --no-cache-dir ${GPU_PACKAGES}
# Dataflow mounts the driver at /usr/local/nvidia; NVIDIA's container toolkit reads the other two.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
