# docker build --build-arg VERSION=1.0.0 -t kafkapush .
# docker buildx build --platform linux/amd64,linux/arm64 ...
ARG BUILD_IMAGE=golang:1.27
ARG BASE_IMAGE=scratch

# Go cross-compiles, so this stage runs natively whatever the target. The legacy builder, which
# Cloud Build uses, and older Buildah leave BUILDPLATFORM empty, and take no platform without a CPU.
FROM --platform=${BUILDPLATFORM:-linux/amd64} $BUILD_IMAGE AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS
ARG TARGETARCH
ARG VERSION=dev
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -pgo deploy/cpu.pgo -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /kafkapush .

FROM $BASE_IMAGE
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /kafkapush /kafkapush
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
# Without this, `dev` would listen on the container's loopback, which no published port reaches.
ENV LISTEN_HOST=0.0.0.0
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s CMD ["/kafkapush", "health"]
ENTRYPOINT ["/kafkapush"]
