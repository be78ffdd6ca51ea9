# The same contents as `cargo xtask image`: the two binaries, their shared libraries, and no shell.
FROM docker.io/library/rust:1.95-bookworm@sha256:6258907abe69656e41cd992e0b705cdcfabcbbe3db374f92ed2d47121282d4a1 AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package tombolo \
    && mkdir -p /image/etc \
    && cp target/release/tombolo target/release/tombolo-dataplane /image/ \
    && for binary in /image/tombolo*; do ldd $binary; done | grep -o '/[^ ]*' | sort -u \
        | xargs cp --parents --dereference --target-directory=/image \
    && echo 'hosts: files dns' > /image/etc/nsswitch.conf

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENTRYPOINT ["/tombolo"]
