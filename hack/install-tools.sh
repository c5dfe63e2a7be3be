#!/usr/bin/env bash
# Installs pinned programs from conda-forge into bin/tools/NAME. It needs no root.
#
#   hack/install-tools.sh NAME...
#
# With neither micromamba nor conda, the programs must be on PATH already.
set -euo pipefail

tools=$(cd "$(dirname "$0")/.." && pwd)/bin/tools

# describe NAME sets the packages to install, and the programs that would stand in for them on PATH.
describe() {
  case $1 in
    redis) packages="redis-server=8.8.0" programs="redis-server redis-cli" ;;
    redis6) packages="redis-server=6.2.6" programs="redis6-server" ;;
    valkey) packages="valkey-server=9.1.0" programs="valkey-server" ;;
    postgres) packages="postgresql=18.6" programs="postgres initdb" ;;
    mysql) packages="mysql-server=9.6.0" programs="mysqld" ;;
    kubernetes) packages="kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16" programs="kube-apiserver kube-controller-manager kubectl etcd" ;;
    kustomize) packages="kustomize=5.8.1" programs="kustomize" ;;
    helm) packages="kubernetes-helm=4.2.0" programs="helm" ;;
    golangci-lint) packages="golangci-lint=2.12.2" programs="golangci-lint" ;;
    node) packages="nodejs=26.10.0" programs="node npm" ;;
    prometheus) packages="prometheus=2.34.0" programs="prometheus" ;;
    goreleaser) packages="goreleaser=2.11.2" programs="goreleaser" ;;
    actionlint) packages="actionlint=1.7.12" programs="actionlint" ;;
    *) echo "install-tools: unknown tool '$1'" >&2 && exit 2 ;;
  esac
}

installer=$(command -v micromamba || command -v conda || true)

for name in "$@"; do
  describe "$name"
  prefix=$tools/$name
  if [[ $(cat "$prefix/.pinned" 2>/dev/null) == "$packages" ]]; then
    continue
  fi
  if [[ -z $installer ]]; then
    for program in $programs; do
      if ! command -v "$program" >/dev/null; then
        echo "install-tools: $program is not on PATH; put it there, or install micromamba and run this again" >&2
        exit 1
      fi
    done
    continue
  fi
  echo "Installing $packages into bin/tools/$name" >&2
  rm -rf "$prefix"
  # shellcheck disable=SC2086 # packages is a list
  "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge $packages >&2
  echo "$packages" >"$prefix/.pinned"
done
