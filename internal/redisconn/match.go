package redisconn

import "strings"

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// MatchPrefix returns the SCAN pattern for the keys that start with the literal text prefix.
func MatchPrefix(prefix string) string { return globEscaper.Replace(prefix) + "*" }
