package redisconn

import (
	"errors"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"
)

// echoedInput matches the parts of a server's error that repeat a key or a command's arguments.
var echoedInput = regexp.MustCompile(`(?s)(, with args beginning with:| to access the ['"]).*`)

// Describe returns err's text without the key names, values or passwords that a server may echo, so that it is fit
// for a status, an event or a log.
func Describe(err error) string {
	return echoedInput.ReplaceAllStringFunc(err.Error(), func(echo string) string {
		if strings.HasPrefix(echo, ",") {
			return ""
		}
		return " to access one of the keys or channels"
	})
}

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
