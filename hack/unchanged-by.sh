#!/usr/bin/env bash
# Runs a command, and fails if it changed, created or removed a file that git does not ignore.
#
#   hack/unchanged-by.sh COMMAND...
#
# Work that is not committed yet is no obstacle: the tree is compared with itself, not with HEAD.
set -euo pipefail

cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# An index of its own records untracked files too, and leaves what you have staged alone.
snapshot() {
  GIT_INDEX_FILE=$scratch/index git add --all
  GIT_INDEX_FILE=$scratch/index git write-tree
}

before=$(snapshot)
"$@"
after=$(snapshot)
if [[ $before != "$after" ]]; then
  git --no-pager diff --stat "$before" "$after" >&2
  echo "These files were out of date. They have been regenerated: commit them." >&2
  exit 1
fi
