version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - exhaustive
    - modernize
    - noctx
    - nolintlint
    - rowserrcheck
    - sqlclosecheck
  exclusions:
    presets: [std-error-handling]
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    nolintlint:
      require-explanation: true
      require-specific: true
    # Imports run down this list, as docs/architecture.md has it. Each rule names
    # a group, and the files that may not import it.
    depguard:
      rules:
        testkit:
          files: ["$all", "!$test", "!**/internal/testkit/**", "!**/*test/*.go"]
          deny: [{pkg: github.com/waybill/waybill/internal/testkit, desc: nothing that ships imports it}]
        cli:
          files: ["**/internal/server/**", "**/pipeline/**", "**/internal/engine/**", "**/extract/**", "**/load/**", "**/internal/store/**", "**/internal/alerts/**", "**/internal/run/**", "**/destinations/**", "**/internal/config/**", "**/internal/transform/**", "**/internal/outbound/**", "!$test"]
          deny: [{pkg: github.com/waybill/waybill/internal/cli, desc: imports run one way}]
        server:
          files: ["**/pipeline/**", "**/internal/engine/**", "**/extract/**", "**/load/**", "**/internal/store/**", "**/internal/alerts/**", "**/internal/run/**", "**/destinations/**", "**/internal/config/**", "**/internal/transform/**", "**/internal/outbound/**", "!$test"]
          deny: [{pkg: github.com/waybill/waybill/internal/server, desc: imports run one way}]
        pipeline:
          files: ["**/internal/engine/**", "**/extract/**", "**/load/**", "**/internal/store/**", "**/internal/alerts/**", "**/internal/run/**", "**/destinations/**", "**/internal/config/**", "**/internal/transform/**", "**/internal/outbound/**", "!$test"]
          deny: [{pkg: github.com/waybill/waybill/pipeline, desc: imports run one way}]
        engine:
          files: ["**/extract/**", "**/load/**", "**/internal/store/**", "**/internal/alerts/**", "**/internal/run/**", "**/destinations/**", "**/internal/config/**", "**/internal/transform/**", "**/internal/outbound/**", "!$test"]
          deny: [{pkg: github.com/waybill/waybill/internal/engine, desc: imports run one way}]
        extract:
          files: ["**/load/**", "**/internal/store/**", "**/internal/alerts/**", "**/internal/run/**", "**/destinations/**", "**/internal/config/**", "**/internal/transform/**", "**/internal/outbound/**", "!$test"]
          deny: [{pkg: github.com/waybill/waybill/extract, desc: imports run one way}]
        load:
          files: ["**/extract/**", "**/internal/store/**", "**/internal/alerts/**", "**/internal/run/**", "**/destinations/**", "**/internal/config/**", "**/internal/transform/**", "**/internal/outbound/**", "!$test"]
          deny: [{pkg: github.com/waybill/waybill/load, desc: imports run one way}]
        store:
          files: ["**/internal/alerts/**", "**/internal/run/**", "**/destinations/**", "**/internal/config/**", "**/internal/transform/**", "**/internal/outbound/**", "!$test"]
          deny: [{pkg: github.com/waybill/waybill/internal/store, desc: imports run one way}]
        alerts:
          files: ["**/internal/run/**", "**/destinations/**", "**/internal/config/**", "**/internal/transform/**", "**/internal/outbound/**", "!$test"]
          deny: [{pkg: github.com/waybill/waybill/internal/alerts, desc: imports run one way}]
        run:
          files: ["**/destinations/**", "**/internal/config/**", "**/internal/transform/**", "**/internal/outbound/**", "!$test"]
          deny: [{pkg: github.com/waybill/waybill/internal/run, desc: imports run one way}]
        destinations:
          files: ["**/internal/config/**", "**/internal/transform/**", "**/internal/outbound/**", "!$test"]
          deny: [{pkg: github.com/waybill/waybill/destinations, desc: imports run one way}]
        config:
          files: ["**/internal/transform/**", "**/internal/outbound/**", "!$test"]
          deny: [{pkg: github.com/waybill/waybill/internal/config, desc: imports run one way}]
        transform:
          files: ["**/internal/outbound/**", "!$test"]
          deny: [{pkg: github.com/waybill/waybill/internal/transform, desc: imports run one way}]
        schemas:
          files: ["**/schemas/*.go", "!$test"]
          deny: [{pkg: github.com/waybill/waybill, desc: schemas imports nothing of ours}]
        adapters:
          files: ["**/pipeline/*.go", "**/load/*.go", "**/extract/*.go", "**/internal/{cli,server,engine}/**", "!$test"]
          list-mode: lax
          allow: [github.com/waybill/waybill/extract/internal/checksum]
          deny:
            - {pkg: github.com/waybill/waybill/extract/, desc: only cmd/waybill names a source}
            - {pkg: github.com/waybill/waybill/destinations/, desc: only cmd/waybill names a destination}

formatters:
  enable: [gofumpt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
