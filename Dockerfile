# Untested: no image has been built from this file. docs/install.md says how to use it.
FROM node:24-bookworm-slim AS build
WORKDIR /klamm
COPY . .
# `npm ci` also builds.
RUN npm ci && npm prune --omit=dev --ignore-scripts

FROM node:24-bookworm-slim
COPY --from=build /klamm/package.json /opt/klamm/
COPY --from=build /klamm/bin /opt/klamm/bin
COPY --from=build /klamm/dist /opt/klamm/dist
COPY --from=build /klamm/node_modules /opt/klamm/node_modules
COPY docker /opt/klamm/docker
# Apache's and Confluent's images run as user 1000. For a volume that Bitnami's has written, build with 1001.
ARG USER_ID=1000
# Many health checks call nc.
RUN apt-get update && apt-get install -y --no-install-recommends netcat-openbsd && rm -r /var/lib/apt/lists \
    && ln -s /opt/klamm/bin/klamm.js /usr/local/bin/klamm && /opt/klamm/docker/lay-out / $USER_ID:0
USER $USER_ID:0

# With this, Klamm looks for volumes and mounted files where other Kafka images have them.
ENV KLAMM_IMAGE_ROOT=/

# These rank below a mounted file and below KAFKA_* variables.
ENV KLAMM_DEFAULT_LOG_DIR=/data \
    KLAMM_DEFAULT_LISTENERS=PLAINTEXT://:9092 \
    KLAMM_DEFAULT_ADVERTISED_LISTENERS=PLAINTEXT://localhost:9092
VOLUME /data
EXPOSE 9092
HEALTHCHECK --interval=10s --start-period=5m \
    CMD ["node", "-e", "fetch('http://127.0.0.1:9292/ready').then((response) => process.exit(response.ok ? 0 : 1))"]
ENTRYPOINT ["/opt/klamm/docker/entrypoint"]
CMD ["start"]
