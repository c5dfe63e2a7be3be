package redisflags

import (
	"strings"

	"github.com/snowfence/snowfence/internal/dial"
	"github.com/snowfence/snowfence/internal/redisconn"
)

// FromURL returns the configuration that a URL of the form of --redis gives by itself. It leaves the mode open.
func FromURL(raw string) (redisconn.Config, error) {
	config, secure, err := parseURL(strings.TrimSpace(raw))
	if secure {
		config.TLS = &dial.TLS{}
	}
	return config, err
}
