# PyTorch's wheels bring CUDA's libraries. This base adds cuda-compat, with which older data-centre
# drivers run CUDA 13. Its check of the driver is off, since it would refuse a CUDA 12 build's too.
ARG BASE=nvidia/cuda:13.0.1-base-ubuntu24.04
FROM ${BASE}
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility NVIDIA_DISABLE_REQUIRE=true

# g++ and python3-dev are for --compile. Ubuntu 24.04 and Debian 13 add t64 to Qt's name.
# The base's archive keeps one version of each package, so a pin would soon stop resolving.
# hadolint ignore=DL3008
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates g++ git '^libqt5gui5(t64)?$' make python3 python3-dev python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home kit

# For another build of PyTorch, a private certificate authority, or wheels on a mounted folder.
ARG TORCH_INDEX
ARG PIP_CERT
ARG PIP_FIND_LINKS
ARG PIP_NO_CACHE_DIR=1
ENV _VENV=/opt/venv
WORKDIR /kit
COPY Makefile requirements.txt constraints.txt ./
RUN make /opt/venv/.pinned

# A checkout that was made under umask 077 would be unreadable to any other user.
COPY . ./
RUN touch /opt/venv/.pinned && make setup \
    && /opt/venv/bin/python -m compileall -q algos analysis reproduce \
    && chmod -R a+rX . && install -d -m 1777 results

# `make docker-TARGET` runs as the caller, who has no account or home in here. Ctrl-C and
# `docker stop` signal tini alone, which passes that on to every job, so that each saves.
ARG GIT_COMMIT
ENV PATH=/opt/venv/bin:${PATH} HOME=/tmp USER=kit GIT_COMMIT=${GIT_COMMIT} TINI_KILL_PROCESS_GROUP=1
# A mounted checkout's files may be newer than the environment, which make must leave alone.
ENV _READY=""
USER 10001
ENTRYPOINT ["tini", "-s", "--"]
CMD ["make"]
