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
RUN ln -s /opt/klamm/bin/klamm.js /usr/local/bin/klamm && mkdir -m 700 /data && chown node:node /data
USER node

# These rank below a mounted file and below KAFKA_* variables.
ENV KLAMM_DEFAULT_LOG_DIR=/data \
    KLAMM_DEFAULT_LISTENERS=PLAINTEXT://:9092 \
    KLAMM_DEFAULT_ADVERTISED_LISTENERS=PLAINTEXT://localhost:9092
VOLUME /data
EXPOSE 9092
HEALTHCHECK --interval=10s --start-period=5m \
    CMD ["node", "-e", "fetch('http://127.0.0.1:9292/ready').then((response) => process.exit(response.ok ? 0 : 1))"]
ENTRYPOINT ["klamm"]
CMD ["start"]
