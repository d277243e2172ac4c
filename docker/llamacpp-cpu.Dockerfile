# llama.cpp's server for the CPU, from conda-forge, which keeps old builds.
#
#   docker build -t llamacpp-cpu:b9222 --build-arg BUILD=9222 - < docker/llamacpp-cpu.Dockerfile

# Any image with micromamba will do.
ARG BASE=mambaorg/micromamba:2-debian12-slim
FROM ${BASE}
USER root

ARG BUILD=9222
RUN micromamba create --yes --quiet --prefix /opt/llama.cpp --channel conda-forge "llama.cpp=${BUILD}=cpu*" \
    && micromamba clean --all --force-pkgs-dirs --yes
LABEL org.opencontainers.image.version=b${BUILD}

ENV PATH=/opt/llama.cpp/bin:${PATH}
ENTRYPOINT ["llama-server"]
