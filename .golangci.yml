version: "2"
run:
  build-tags: [invariants]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        atomics:
          deny:
            - pkg: sync/atomic
              desc: use go.uber.org/atomic
        # The layers of docs/architecture.md, from the bottom up. Each names the packages of this module that it may import.
        engine:
          files: ["**/quadheap/**", "**/zombie/**", "**/shard/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/timerd/timerd/, desc: imports go down the layers}
          allow:
            - github.com/timerd/timerd/quadheap
            - github.com/timerd/timerd/zombie
        leaves:
          files: ["**/internal/batch/**", "**/internal/refusal/**", "**/internal/wire/**", "**/internal/access/**", "**/internal/memory/**", "**/internal/histogram/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/timerd/timerd/, desc: imports go down the layers}
          allow:
            - github.com/timerd/timerd/api/
            - github.com/timerd/timerd/internal/refusal
        store:
          files: ["**/internal/store/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/timerd/timerd/, desc: imports go down the layers}
          allow:
            - github.com/timerd/timerd/internal/store/
        core:
          files: ["**/internal/core/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/timerd/timerd/, desc: imports go down the layers}
            - {pkg: google.golang.org/grpc, desc: this layer knows no protocol}
            - {pkg: net/http, desc: this layer knows no protocol}
          allow:
            - github.com/timerd/timerd/api/timerd/v1
            - github.com/timerd/timerd/internal/batch
            - github.com/timerd/timerd/internal/core/
            - github.com/timerd/timerd/internal/histogram
            - github.com/timerd/timerd/internal/refusal
            - github.com/timerd/timerd/internal/store/journal
            - github.com/timerd/timerd/quadheap
            - github.com/timerd/timerd/shard
        member:
          files: ["**/internal/cluster/member/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/timerd/timerd/, desc: imports go down the layers}
          allow:
            - github.com/timerd/timerd/internal/store/journal
            - github.com/timerd/timerd/internal/store/lease
        cluster:
          files: ["**/internal/cluster/route/**", "**/internal/cluster/peer/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/timerd/timerd/, desc: imports go down the layers}
          allow:
            - github.com/timerd/timerd/api/
            - github.com/timerd/timerd/internal/batch
            - github.com/timerd/timerd/internal/cluster/
            - github.com/timerd/timerd/internal/core/
            - github.com/timerd/timerd/internal/refusal
            - github.com/timerd/timerd/internal/wire
            - github.com/timerd/timerd/shard
        gateway:
          files: ["**/internal/gateway/**", "**/internal/admission/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/timerd/timerd/, desc: imports go down the layers}
            - {pkg: google.golang.org/grpc, desc: this layer knows no protocol}
            - {pkg: net/http, desc: this layer knows no protocol}
          allow:
            - github.com/timerd/timerd/api/timerd/v1
            - github.com/timerd/timerd/internal/access
            - github.com/timerd/timerd/internal/admission
            - github.com/timerd/timerd/internal/batch
            - github.com/timerd/timerd/internal/cluster/route
            - github.com/timerd/timerd/internal/core/
            - github.com/timerd/timerd/internal/histogram
            - github.com/timerd/timerd/internal/memory
            - github.com/timerd/timerd/internal/refusal
            - github.com/timerd/timerd/shard
        front:
          files: ["**/internal/front/**", "**/internal/telemetry/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/timerd/timerd/service, desc: imports go down the layers}
            - {pkg: github.com/timerd/timerd/internal/cli, desc: imports go down the layers}
            - {pkg: github.com/timerd/timerd/internal/store/postgres, desc: a protocol calls the gateway}
            - {pkg: github.com/timerd/timerd/internal/store/datadir, desc: a protocol calls the gateway}
        commands:
          files: ["**/cmd/timerd/**", "**/internal/cli/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/timerd/timerd/internal/front, desc: commands know the server only as package service}
            - {pkg: github.com/timerd/timerd/internal/gateway, desc: commands know the server only as package service}
            - {pkg: github.com/timerd/timerd/internal/admission, desc: commands know the server only as package service}
            - {pkg: github.com/timerd/timerd/internal/cluster, desc: commands know the server only as package service}
            - {pkg: github.com/timerd/timerd/internal/core/queue, desc: commands know the server only as package service}
            - {pkg: github.com/timerd/timerd/internal/store, desc: commands know the server only as package service}
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
