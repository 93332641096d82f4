package translate

import (
	_ "embed"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/internal/agent/hook/shell"
	"github.com/postern/postern/internal/agent/hook/table"
	"github.com/postern/postern/internal/base/wire"
	"github.com/postern/postern/internal/decide/origin"
)

//go:embed tools.yaml
var toolsText []byte

// A tool is one line of tools.yaml. Its fields name those of the input, with a
// dot between a field and one inside it.
type tool struct {
	Command  []string // a command line
	Dir      []string // where that runs
	Types    []string // text for a program that is running, which may be a shell
	Reads    []string // a file
	Searches []string // folders whose files are read; by default the working folder
	Lists    []string // folders whose names are read; by default the working folder
	Filter   []string // a pattern for the files in those
	Writes   []string // a file
	Patch    []string // a patch, if no file is named
	Fetches  []string // a URL that is only fetched
	Quotes   []string // text with URLs to fetch
	Connects []string // any other URL

	Finds bool // it searches the web, and returns a list of URLs
	Inert bool // it touches nothing outside the conversation

	Later    []condition // the command runs in the background
	Runs     []condition // it is not inert after all
	Destroys []condition
	Asks     []condition // a person decides each time
	Because  string      // what it does then
}

// A condition is FIELD, which is given and not false; FIELD=A|B; or FIELD!=A|B.
type condition string

var tools = table.Of[tool](toolsText)

// Knows reports whether a client's tool has a line in the table.
func Knows(name string) bool { return tools()[name] != nil }

// Found returns the URLs that a web search returned. Links in its prose do not count.
func Found(name string, response wire.Value) (urls []string) {
	if t := tools()[name]; t == nil || !t.Finds {
		return nil
	}
	for result := range wire.Elements(wire.Get(response, "results")) {
		for hit := range wire.Elements(wire.Get(result, "content")) {
			urls = append(urls, wire.GetString(hit, "url"))
		}
	}
	return urls
}

// texts returns the strings, and the lists of them, in some fields of the input.
func (t *translation) texts(fields []string) (all []string) {
	for _, field := range fields {
		value := wire.Get(t.call.Input, strings.Split(field, ".")...)
		for _, v := range append(slices.Collect(wire.Elements(value)), value) {
			if text, _ := wire.String(v); text != "" {
				all = append(all, text)
			}
		}
	}
	return all
}

// text returns the first of some fields that is a string.
func (t *translation) text(fields []string) string {
	for _, field := range fields {
		if text := wire.GetString(t.call.Input, field); text != "" {
			return text
		}
	}
	return ""
}

func (t *translation) meets(conditions []condition) bool {
	return slices.ContainsFunc(conditions, func(c condition) bool {
		field, values, compares := strings.Cut(string(c), "=")
		field, negated := strings.CutSuffix(field, "!")
		if !compares {
			return !slices.Contains([]string{"", "false", "null", `"false"`}, string(wire.Get(t.call.Input, field)))
		}
		return slices.Contains(strings.Split(values, "|"), wire.GetString(t.call.Input, field)) != negated
	})
}

// classify describes any tool's call in the terms of a command line.
func (t *translation) classify() error {
	r, known := &t.report, tools()[t.call.Tool]
	if known == nil {
		t.classifyUnknown()
		return nil
	}
	t.args.Input = t.call.Input
	urls := slices.Concat(t.texts(known.Fetches), t.texts(known.Connects))
	for kind, link := range origin.Links(t.text(known.Quotes)) {
		if kind == origin.URL && strings.Contains(link, "://") {
			urls = append(urls, link)
		}
	}
	switch needs := slices.Concat(known.Command, known.Reads, known.Writes, known.Fetches); {
	case t.text(known.Command) != "":
		if dir := t.text(known.Dir); dir != "" {
			t.args.Cwd = path.Clean(t.file(dir).Path)
		}
		t.args.Command, t.args.Input, t.later = t.text(known.Command), nil, t.meets(known.Later)
		*r = shell.Classify(t.args.Command, t.env())
	case len(urls) > 0:
		t.args.Input, t.onlyFetches = nil, known.Fetches != nil
	case t.text(known.Reads) != "":
		r.Reads, t.args.Input = t.files(t.texts(known.Reads), false), nil
	case t.text(known.Writes) != "":
		r.Writes, t.args.Input = t.files(t.texts(known.Writes), false), wire.Delete(t.call.Input, known.Writes...)
		t.changes = []shell.Change{editOf(t.text(known.Writes), t.call.Input)}
	case strings.Contains(t.text(known.Patch), "*** "):
		patch := t.text(known.Patch)
		*r, t.changes = shell.ClassifyPatch(patch, t.env()), shell.ReadPatch(patch)
		t.args.Input = wire.Set(nil, "content", wire.Quote(patch))
	case len(needs) > 0:
		return fmt.Errorf("the input of %s has no %s", t.call.Tool, needs[0])
	case known.Searches != nil || known.Lists != nil:
		t.classifySearch(known)
	case !known.Inert || t.meets(known.Runs):
		*r = shell.Guess(t.text(known.Types), t.env())
		r.Unclassified = []string{t.call.Tool}
		t.judgePaths()
	}
	for _, address := range urls {
		r.Sends = append(r.Sends, shell.Send{Type: shell.URL, To: address})
	}
	if t.meets(known.Destroys) {
		r.Destroys = append(r.Destroys, shell.Destroy{Program: t.call.Tool})
	}
	if t.meets(known.Asks) {
		r.AskAlways = append(r.AskAlways, known.Because)
	}
	return nil
}

func (t *translation) classifySearch(known *tool) {
	roots, filter := t.texts(slices.Concat(known.Searches, known.Lists)), t.text(known.Filter)
	if len(roots) == 0 {
		roots = []string{"."}
	}
	for _, root := range t.files(roots, known.Searches != nil) {
		root.Pattern = strings.ContainsAny(root.Path, "*?")
		if known.Searches == nil {
			// Only names come back, so only the folder where the pattern starts counts.
			fixed, _, _ := strings.Cut(filter, "*")
			if !path.IsAbs(fixed) && !strings.HasPrefix(fixed, "~/") {
				fixed = root.Path + "/" + fixed
			}
			t.report.Listed = append(t.report.Listed, root, t.file(fixed))
		} else if t.report.Reads = append(t.report.Reads, root); filter != "" && strings.HasPrefix(path.Base(filter), ".") {
			t.report.Reads = append(t.report.Reads, shell.File{Path: root.Path + "/" + path.Base(filter), Pattern: true})
		}
	}
}

func (t *translation) env() shell.Env {
	return shell.Env{Dir: t.args.Cwd, Home: t.Homes[0], Temp: t.Temp, Vars: map[string]string{"POSTERN_HOME": t.State}}
}

// file leaves the path uncleaned, since link/.. is not the folder that holds link.
func (t *translation) file(name string) shell.File {
	if name == "~" || strings.HasPrefix(name, "~/") {
		name = t.Homes[0] + name[1:]
	} else if !path.IsAbs(name) {
		name = t.call.Dir + "/" + name
	}
	return shell.File{Path: name}
}

func (t *translation) files(names []string, trees bool) (all []shell.File) {
	for _, name := range names {
		f := t.file(name)
		f.Tree = trees
		all = append(all, f)
	}
	return all
}
