# PyTorch's wheels bring their own CUDA libraries, so the smallest CUDA base is enough.
ARG BASE=nvidia/cuda:13.0.1-base-ubuntu24.04
FROM ${BASE}

# g++ and python3-dev are for --compile.
# The base's archive keeps one version of each package, so a pin would soon stop resolving.
# hadolint ignore=DL3008
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates g++ git libqt5gui5 make python3 python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home kit

# For a private certificate authority, or wheels on a mounted folder.
ARG PIP_CERT
ARG PIP_FIND_LINKS
ARG PIP_NO_CACHE_DIR=1
ENV _VENV=/opt/venv
WORKDIR /kit
COPY requirements.txt ./
RUN python3 -m venv /opt/venv && /opt/venv/bin/pip install --quiet --requirement requirements.txt

COPY . ./
RUN make setup && /opt/venv/bin/python -m compileall -q algos analysis reproduce \
    && install -d -m 1777 results

# `make docker-TARGET` runs as the caller, who has no account or home in here.
ENV PATH=/opt/venv/bin:${PATH} HOME=/tmp USER=kit
USER 10001
CMD ["make"]
