# Any Debian-based image with Python 3.11 or later, its venv module and CA certificates will do.
ARG BASE_IMAGE=python:3.13-slim-trixie

FROM ${BASE_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY requirements.lock deploy/build.lock ./
RUN python3 -m venv /opt/postroom \
 && /opt/postroom/bin/pip install --require-hashes --no-deps --only-binary :all: --requirement requirements.lock \
 && python3 -m venv /opt/build \
 && /opt/build/bin/pip install --require-hashes --no-deps --only-binary :all: --requirement build.lock
COPY pyproject.toml README.md LICENSE ./
COPY services services
RUN /opt/build/bin/python -m hatchling build --target wheel \
 && /opt/postroom/bin/pip install --no-index --no-deps dist/*.whl \
 && /opt/postroom/bin/pip check \
 && /opt/postroom/bin/pip uninstall --yes pip


FROM ${BASE_IMAGE} AS runtime
LABEL org.opencontainers.image.title=Postroom org.opencontainers.image.licenses=Apache-2.0
# Docker gives a new volume the owner of the folder that it covers, so no container of compose.yaml needs root.
RUN groupadd --gid 10001 postroom \
 && useradd --uid 10001 --gid 10001 --no-create-home --home-dir /nonexistent --shell /usr/sbin/nologin postroom \
 && for volume in credentials nats vault-keys policy worker sender leases webhooks gateway operator mail demo archive backups; do \
      install -d -o 10001 -g 10001 -m 0700 "/var/lib/postroom/$volume" || exit; \
    done
COPY --from=build /opt/postroom /opt/postroom
ENV PATH=/opt/postroom/bin:/usr/local/bin:/usr/bin:/bin PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
# The standard library of the official image comes without bytecode, which a read-only root could never keep.
RUN python -m compileall -q -x '/(test|site-packages|lib2to3)/' \
      "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
USER 10001:10001
EXPOSE 8080
ENTRYPOINT ["postroom"]
CMD ["--help"]


# The mail server of Compose's demo profile.
FROM runtime AS demo-mail
USER 0:0
COPY deploy/demo.lock /tmp/
RUN export PATH="$PATH:/usr/sbin:/sbin" DEBIAN_FRONTEND=noninteractive \
 && apt-get update \
 && apt-get install --yes --no-install-recommends dovecot-imapd dovecot-lmtpd \
 && python -m venv /tmp/installer \
 && /tmp/installer/bin/pip --python /opt/postroom/bin/python install --no-cache-dir \
      --require-hashes --no-deps --only-binary :all: --requirement /tmp/demo.lock \
 && rm -rf /var/lib/apt/lists/* /tmp/*
USER 10001:10001


# The last stage is what a plain build gives.
FROM runtime
