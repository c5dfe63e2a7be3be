version: "2"
run:
  timeout: 10m
  build-tags: [e2e, soak, distro]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocognit
    - gocritic
    - intrange
    - lll
    - misspell
    - modernize
    - nilerr
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
  settings:
    depguard:
      rules:
        no-kubernetes:
          files: ["**/cache/**", "**/policy/**", "**/internal/health/**", "**/internal/expiry/**", "**/internal/warmup/**"]
          deny:
            - {pkg: k8s.io, desc: this package works without Kubernetes}
            - {pkg: sigs.k8s.io, desc: this package works without Kubernetes}
            - {pkg: github.com/snowfence/snowfence/api, desc: this package works without Kubernetes}
    gocognit:
      min-complexity: 30
    lll:
      line-length: 140
      tab-width: 4
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      - {path: _test\.go, linters: [gocognit, lll, unparam]}
      - {source: "^\\s*// \\+kubebuilder:", linters: [lll]}
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/snowfence/snowfence]
