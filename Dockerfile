# One image for the hopgraph command, Beam's SDK workers and Ray's nodes. docs/scale.md explains the arguments.
FROM apache/beam_python3.14_sdk:2.79.0 AS beam

FROM python:3.14.8-slim-bookworm

# KubeRay's probes call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends "wget=1.21.*" \
    && rm -rf /var/lib/apt/lists/*

# PyTorch's package index for the CPU or for one version of CUDA. Without it pip chooses, which on Linux means CUDA.
ARG TORCH_INDEX=""
# The packages go into the system's Python, since KubeRay starts a login shell, which resets PATH.
WORKDIR /opt/hopgraph
COPY constraints.txt ./
RUN pip install --no-cache-dir --constraint constraints.txt ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} --no-deps torch==2.15.0

COPY setup.cfg pyproject.toml README.md ./
COPY deploy/constraints.txt deploy/entrypoint.sh deploy/
COPY graphstore graphstore
COPY hopgraph hopgraph
COPY pipelines pipelines
COPY trainers trainers
RUN pip install --no-cache-dir --constraint constraints.txt --constraint deploy/constraints.txt \
        . "apache-beam[gcp]==2.79.0" "ray[default]==2.61.0" \
    && pip check \
    && rm -rf build graphstore hopgraph pipelines trainers ./*.egg-info

COPY --from=beam /opt/apache/beam /opt/apache/beam

ARG USER_ID=1000
RUN useradd --non-unique --no-log-init --uid "$USER_ID" --create-home hopgraph
USER $USER_ID
WORKDIR /home/hopgraph
# GKE mounts the NVIDIA driver at /usr/local/nvidia, and does not add it to the library search path.
ENV HOME=/home/hopgraph \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1 \
    RAY_USAGE_STATS_ENABLED=0

# With NER=transformers or stanza, this first use leaves the model in the image.
# Without the YAML file, Ray asks cloud metadata servers where it runs.
ARG NER=rules
ARG NER_MODEL=""
RUN echo "Ida Fenn sold 40 goats." > sample.txt \
    && hopgraph annotate sample.txt --ner "$NER" ${NER_MODEL:+--ner-model "$NER_MODEL"} \
    && rm sample.txt \
    && echo "{}" > ray_bootstrap_config.yaml

ENTRYPOINT ["/bin/sh", "/opt/hopgraph/deploy/entrypoint.sh"]
