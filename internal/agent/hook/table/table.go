// Package table reads the hook's built-in tables of programs and tools.
package table

import (
	"bytes"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
)

// Of returns a function that gives a table's lines by name, and reads them when first
// called. In text, a key lists the names that share a line. A fault in it is a bug.
func Of[Line any](text []byte) func() map[string]*Line {
	return sync.OnceValue(func() map[string]*Line {
		var lines map[string]*Line
		decoder := yaml.NewDecoder(bytes.NewReader(text))
		decoder.KnownFields(true)
		if err := decoder.Decode(&lines); err != nil {
			panic(err)
		}
		byName := map[string]*Line{}
		for names, line := range lines {
			for name := range strings.FieldsSeq(names) {
				byName[name] = line
			}
		}
		return byName
	})
}
