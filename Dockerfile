# One image for every role: the binary, a C library and the public CA certificates.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin modelshard && cp target/release/modelshard /modelshard

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /modelshard /usr/bin/modelshard
# Numeric, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/usr/bin/modelshard"]
