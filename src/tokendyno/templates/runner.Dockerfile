# A self-hosted GitHub Actions runner for the nightly. docs/guides/set-up-the-nightly.md has the `docker run` line.
# It holds no engine and no tokendyno: each job installs the version that its repository names.
ARG BASE=ghcr.io/actions/actions-runner:2.338.2
FROM ${BASE}

# Engines are started by the host's Docker daemon, which reads mount paths as the host's. So all that is
# mounted into them lives in one folder that has the same path on both sides. It also outlives the container.
ENV HF_HOME=/srv/tokendyno/huggingface \
    XDG_CACHE_HOME=/srv/tokendyno/cache \
    TOKENDYNO_LOCKS=/srv/tokendyno

# NVML, to find and sample the GPUs. The runner itself computes nothing on them.
ENV NVIDIA_DRIVER_CAPABILITIES=utility

# Registers on the first start, with the arguments of `docker run`; a restart only reconnects.
ENTRYPOINT ["bash", "-ec", "\
    if [ ! -f .runner ]; then \
      work=$(mktemp -d /srv/tokendyno/work.XXXXXX); \
      ./config.sh --unattended --replace --work \"$work\" \"$@\"; \
    fi; \
    exec ./run.sh", "runner"]
