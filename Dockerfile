# The operator's image. Both base images are arguments.
ARG BUILDER=rust:1.95-bookworm
ARG BASE=gcr.io/distroless/cc-debian12
# An image that already has /decent-operator, in place of building it.
ARG BINARIES=build

FROM ${BUILDER} AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package decent-operator && cp target/release/decent-operator /

FROM ${BINARIES} AS binaries

FROM ${BASE}
COPY --from=binaries /decent-operator /usr/local/bin/decent-operator
USER 65532:65532
EXPOSE 7443 8443 9090
ENTRYPOINT ["/usr/local/bin/decent-operator"]
