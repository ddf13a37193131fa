# From the repository's root: docker build -f deploy/Dockerfile -t jvmscope .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package jvmscope

FROM debian:bookworm-slim
COPY --from=build /source/target/release/jvmscope /usr/bin/jvmscope
EXPOSE 9464
ENTRYPOINT ["/usr/bin/jvmscope"]
CMD ["serve", "--listen", ":9464"]
