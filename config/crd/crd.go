// Package crd embeds the custom resource definitions, so that manifests can be checked without a cluster.
package crd

import "embed"

// Files holds bases/snowfence.dev_PLURAL.yaml for each kind.
//
//go:embed bases/*.yaml
var Files embed.FS
