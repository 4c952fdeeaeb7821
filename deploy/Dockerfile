# The orchestrator image. Build it from the repository root:
#   docker build -f deploy/Dockerfile -t REGISTRY/threadcrew .

FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock build.rs ./
COPY agents agents
COPY migrations migrations
COPY prompts prompts
COPY deploy/slack-manifest.yaml deploy/
COPY src src
RUN cargo build --release --locked --bin threadcrew

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home threadcrew
COPY --from=build /source/target/release/threadcrew /usr/local/bin/
USER 1000
ENTRYPOINT ["threadcrew"]
