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
    # Imports run one way: cmd, pipeline, extract and load, destinations, schemas.
    depguard:
      rules:
        schemas:
          files: ["**/schemas/*.go", "!$test"]
          deny:
            - {pkg: github.com/waybill/waybill, desc: schemas imports nothing of ours}
        destinations:
          files: ["**/destinations/**", "!$test"]
          deny:
            - {pkg: github.com/waybill/waybill/extract, desc: imports run towards schemas}
            - {pkg: github.com/waybill/waybill/load, desc: imports run towards schemas}
            - {pkg: github.com/waybill/waybill/pipeline, desc: imports run towards schemas}
        extract:
          files: ["**/extract/**", "!$test"]
          deny:
            - {pkg: github.com/waybill/waybill/load, desc: extract and load meet only in the lake}
            - {pkg: github.com/waybill/waybill/pipeline, desc: imports run towards schemas}
        load:
          files: ["**/load/**", "!$test"]
          deny:
            - {pkg: github.com/waybill/waybill/extract, desc: extract and load meet only in the lake}
            - {pkg: github.com/waybill/waybill/pipeline, desc: imports run towards schemas}
        adapters:
          files: ["**/pipeline/*.go", "**/load/*.go", "**/extract/*.go", "**/internal/server/api/*.go", "**/internal/cli/*.go", "!$test"]
          deny:
            - {pkg: github.com/waybill/waybill/extract/, desc: only cmd/waybill names a source}
            - {pkg: github.com/waybill/waybill/destinations/, desc: only cmd/waybill names a destination}

formatters:
  enable: [gofumpt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
