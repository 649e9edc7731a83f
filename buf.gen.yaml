version: v2
plugins:
  - local: [go, tool, -modfile=tools/go.mod, protoc-gen-go]
    out: api
    opt: paths=source_relative
  - local: [go, tool, -modfile=tools/go.mod, protoc-gen-go-grpc]
    out: api
    opt: paths=source_relative
  - local: [go, tool, -modfile=tools/go.mod, protoc-gen-go-vtproto]
    out: api
    opt:
      - paths=source_relative
      - features=marshal+unmarshal+unmarshal_unsafe+size+pool
      - pool=github.com/timerd/timerd/api/timerd/v1.BatchRequest
      - pool=github.com/timerd/timerd/api/timerd/v1.AckRequest
