# From the root of the repository:
#
#   docker build -f deploy/Dockerfile --build-arg VERSION=v0.1.0 -t timerd .

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN GOOS=$TARGETOS GOARCH=$TARGETARCH sh deploy/build.sh /out/timerd "$VERSION"
RUN mkdir -p /out/state/timerd

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/timerd /usr/local/bin/timerd
COPY --from=build --chown=65532:65532 /out/state/ /var/lib/
USER 65532:65532
# Timers are kept in timerd-data below this. Mount a named volume here; without one, the engine makes its own.
WORKDIR /var/lib/timerd
VOLUME /var/lib/timerd
# On these addresses timerd refuses to start without TLS and authentication, or TIMERD_INSECURE.
ENV TIMERD_LISTEN=:7070 TIMERD_HTTP=:7071 TIMERD_LOG_FORMAT=json
EXPOSE 7070 7071
ENTRYPOINT ["/usr/local/bin/timerd"]
CMD ["serve"]
