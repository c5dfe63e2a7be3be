package redisconn

import (
	"errors"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/snowfence/snowfence/internal/redact"
)

// Describe returns err's text without the key names, values or passwords that a server may echo, so that it is fit
// for a status, an event or a log.
func Describe(err error) string { return redact.Redis(err) }

// Denied reports whether the server is up but will not run the command: an ACL forbids it, or it was renamed away.
func Denied(err error) bool {
	reply, ok := errors.AsType[redis.Error](err)
	if !ok {
		return false
	}
	text := strings.ToLower(reply.Error())
	return strings.HasPrefix(text, "noperm") || strings.HasPrefix(text, "err unknown command") ||
		strings.HasPrefix(text, "err unknown subcommand")
}
