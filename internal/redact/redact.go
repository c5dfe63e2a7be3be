// Package redact removes users' data from errors.
package redact

import (
	"regexp"
	"strings"
)

// echoedInput matches the parts of a server's error that repeat a key or a command's arguments.
var echoedInput = regexp.MustCompile(`(?s)(, with args beginning with:| to access the ['"]).*`)

// Redis returns err's text without the key names, values or passwords that a Redis server may echo.
func Redis(err error) string {
	return echoedInput.ReplaceAllStringFunc(err.Error(), func(echo string) string {
		if strings.HasPrefix(echo, ",") {
			return ""
		}
		return " to access one of the keys or channels"
	})
}
