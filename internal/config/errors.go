package config

import (
	"cmp"
	"fmt"
	"strings"
)

// Error is a fault at one place in a config file.
type Error struct {
	File string
	Line int // zero when the position is not known
	Err  error
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return fmt.Sprintf("%s: %v", e.File, e.Err)
	}
	return fmt.Sprintf("%s:%d: %v", e.File, e.Line, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

// Errorf returns an *Error at the key that path names, such as servers, x,
// tools, y; a list index is a decimal. A key that the file does not hold is
// placed at its nearest parent. A File that came through JSON has no lines,
// and names the path instead.
func (f *File) Errorf(path []string, format string, a ...any) error {
	e := &Error{File: cmp.Or(f.name, "postern.yaml"), Err: fmt.Errorf(format, a...)}
	for n := len(path); n > 0 && e.Line == 0; n-- {
		e.Line = f.lines[pathKey(path[:n])]
	}
	if e.Line == 0 && len(path) > 0 {
		e.Err = fmt.Errorf("%s: %w", strings.Join(path, "."), e.Err)
	}
	return e
}

func pathKey(path []string) string { return strings.Join(path, "\x00") }

func unknown(what, got string, choices ...string) error {
	return fmt.Errorf("unknown %s %q (use %s)", what, got, oneOf(choices))
}

func oneOf(choices []string) string {
	last := len(choices) - 1
	if last < 1 {
		return strings.Join(choices, "")
	}
	return strings.Join(choices[:last], ", ") + " or " + choices[last]
}
