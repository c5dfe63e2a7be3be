// Package terminal holds what every command shares: output formats, exit statuses and safe printing.
package terminal

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// ErrProblemFound ends a command with status 1 and no further message, after its report has shown the problem.
var ErrProblemFound = errors.New("found a problem")

// ErrTryAgain ends a command with status 75, which tells whoever started it that it can be resumed.
var ErrTryAgain = errors.New("interrupted; the next start resumes from here")

// UsageError ends a command with status 2.
type UsageError struct{ error }

// Usagef returns a UsageError.
func Usagef(format string, args ...any) error { return UsageError{fmt.Errorf(format, args...)} }

// Output is the -o flag.
type Output struct{ json bool }

// AddFlag adds -o to cmd.
func (o *Output) AddFlag(cmd *cobra.Command) {
	cmd.Flags().VarP(o, "output", "o", "output format: text or json")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp))
}

// Print writes report to w as JSON if that was asked for, and otherwise calls text.
func (o *Output) Print(w io.Writer, report any, text func(io.Writer)) error {
	if !o.json {
		text(w)
		return nil
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(report)
}

// Set implements pflag.Value.
func (o *Output) Set(value string) error {
	o.json = strings.EqualFold(value, "json")
	if !o.json && !strings.EqualFold(value, "text") {
		return errors.New("use text or json")
	}
	return nil
}

// String implements pflag.Value.
func (o *Output) String() string {
	if o.json {
		return "json"
	}
	return "text"
}

// Type implements pflag.Value.
func (*Output) Type() string { return "format" }

// Interactive reports whether w is a terminal.
func Interactive(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Safe escapes control characters and invalid UTF-8, so that text from a server or a file cannot steer the terminal.
func Safe(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsPrint(r) && (r != utf8.RuneError || size > 1) {
			out.WriteRune(r)
		} else {
			quoted := strconv.Quote(text[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return out.String()
}
