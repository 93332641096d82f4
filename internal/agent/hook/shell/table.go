package shell

import (
	_ "embed"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/postern/postern/internal/agent/hook/table"
)

//go:embed programs.yaml
var programsText []byte

// A program is one line of programs.yaml.
type program struct {
	Options string // those that take a value

	Wraps   *int // it runs its operands after this many, and does nothing else
	Reads   bool // it only reads its operands
	Deletes bool // it deletes its operands, which are patterns, with all below them
	SQL     bool // its arguments and its input are statements for a database

	Inert     []phrase // it does nothing of what follows
	Harmless  []phrase // it neither sends nor destroys, but may run a command
	Sends     []phrase // it sends data to a place that the command does not show
	Destroys  []phrase
	Describes []phrase // if there is such a list, all else changes something that is deployed
	Launches  []phrase // the words that follow are a command, which runs in the same folder
	Hides     []phrase // a command is somewhere in the words that follow, and may run elsewhere
}

// A phrase matches the start of a command's operands. In it, _ stands for one
// operand, ... for any number, and * for any letters; a lone . matches every
// command. A word that starts with a hyphen is an option that must be given.
type phrase string

var programs = table.Of[program](programsText)

// lookUp returns a program's line, or nil. mkfs.ext4 is a mkfs.
func lookUp(name string) *program {
	if strings.HasPrefix(name, "mkfs.") {
		name = "mkfs"
	}
	return programs()[name]
}

// An operand is an argument that is no option, nor the value of a listed one.
type operand struct {
	text  string
	end   int  // the index of the next argument
	value bool // it follows an option that is not listed, so it may be that one's value
}

// arguments is a command as phrases see it.
type arguments struct {
	operands []operand
	options  []string // as written, up to --
	switches []string // those of them that are surely not another's value
}

// usualSwitches take no value in any program.
const usualSwitches = "--debug --verbose --quiet --yes --json --force --all --recursive"

// sets reports whether an option is surely on: a later one can take it back.
func (a arguments) sets(option string) bool {
	name, _, _ := strings.Cut(strings.TrimLeft(option, "-"), "=")
	contradicts := func(other string) bool {
		return other != option && (strings.HasPrefix(other, "--"+name+"=") || other == "--no-"+name)
	}
	return slices.Contains(a.switches, option) && !slices.ContainsFunc(a.options, contradicts)
}

func (p *program) arguments(args []string) (a arguments) {
	for i, after := 0, false; i < len(args) && args[i] != "--"; i++ {
		arg := args[i]
		if !strings.HasPrefix(arg, "-") {
			a.operands, after = append(a.operands, operand{arg, i + 1, after}), false
			continue
		}
		if a.options = append(a.options, arg); !after && (i+1 == len(args) || args[i+1] != "false") {
			a.switches = append(a.switches, arg)
		}
		if after = !strings.Contains(arg, "=") && !strings.HasPrefix(arg, "--no-") && !in(usualSwitches, arg); in(p.Options, strings.TrimLeft(arg, "-")) {
			i, after = i+1, false
		}
	}
	return a
}

// find returns where the arguments go on after the first phrase that matches.
// An operand that may be an option's value may be passed over with loose, and
// otherwise matches nothing. So loose suits the phrases that lead to a question.
func (a arguments) find(phrases []phrase, loose bool) (end int, found bool) {
	for _, p := range phrases {
		var words []string
		given := true
		for word := range strings.FieldsSeq(string(p)) {
			if word[0] == '-' {
				given = given && (a.sets(word) || loose && slices.ContainsFunc(a.options, func(option string) bool { return option == word || spells(option, word) }))
			} else if word != "." {
				words = append(words, word)
			}
		}
		if end, found = matchOperands(words, a.operands, 0, loose); found && given {
			return end, true
		}
	}
	return 0, false
}

func (a arguments) has(phrases []phrase, loose bool) bool {
	_, found := a.find(phrases, loose)
	return found
}

// spells reports whether an argument gives an option with a value, or among other letters.
func spells(arg, option string) bool {
	return strings.HasPrefix(arg, option+"=") || len(option) == 2 && !strings.HasPrefix(arg, "--") && strings.Contains(arg, option[1:])
}

func matchOperands(words []string, operands []operand, end int, loose bool) (int, bool) {
	if len(words) == 0 {
		return end, true
	}
	anywhere := words[0] == "..."
	if anywhere {
		words = words[1:]
	}
	for i, o := range operands {
		if matched, _ := path.Match(strings.ToLower(words[0]), strings.ToLower(o.text)); (matched || words[0] == "_") && (loose || !o.value) {
			if end, found := matchOperands(words[1:], operands[i+1:], o.end, loose); found {
				return end, true
			}
		}
		if !anywhere && (!loose || !o.value) {
			break
		}
	}
	return 0, false
}

// listed classifies a program by its line. Only its verbs are known, so it
// counts as unclassified as well.
func (c *classifier) listed(cmd command, p *program) {
	c.opaque(cmd.name, cmd.args...)
	a := p.arguments(cmd.args)
	c.steps += len(a.operands)
	switch {
	case a.has(p.Inert, false):
		return
	// These options may belong to a command that it runs, so that is still followed.
	case a.has(p.Harmless, false), a.sets("--help"), len(cmd.args) == 1 && in("--version -version -help", cmd.args[0]):
	case p.Deletes:
		// Its patterns go beyond the shell's, and an option can change its folder.
		if o := parse(cmd.args, ""); o.only("g glob no-glob r f force v verbose") && !strings.ContainsAny(strings.Join(o.operands, ""), `{(!\`) {
			c.remove(cmd.name, true, o.operands...)
		} else {
			c.write(trees(true, o.operands)...)
			c.destroy(cmd.name)
		}
	case a.has(p.Destroys, true), p.SQL && destroysData(cmd):
		c.destroy(cmd.name)
	case a.has(p.Sends, true):
		c.send(cmd.name, Unknown, "")
	case p.Describes != nil && !a.has(p.Describes, false):
		c.destroy(cmd.name)
	}
	if end, found := a.find(p.Launches, true); found {
		c.launch(cmd, end)
	} else if end, found := a.find(p.Hides, true); found {
		c.behind(cmd.args[end:], cmd.input)
	}
}

// launch follows the command that a launcher runs. Any option but the usual few
// may change the folder, or take the next word as its value.
func (c *classifier) launch(cmd command, start int) {
	words := cmd.args[start:]
	for len(words) > 0 && in("-y --yes -q --quiet --no-install --", words[0]) {
		words = words[1:]
	}
	if len(words) == 0 || start > 1 || strings.HasPrefix(words[0], "-") {
		c.behind(words, cmd.input)
		return
	}
	c.subshell(func() { c.run(slices.Concat([]string{withoutVersion(words[0])}, words[1:]), cmd.input) })
}

// withoutVersion returns the program in a package's name such as prisma@6.
func withoutVersion(name string) string {
	if at := strings.LastIndexByte(name, '@'); at > 0 {
		return name[:at]
	}
	return name
}

var (
	sqlComment = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?s)/\*.*?\*/|--[ \t][^\n]*`) })
	sqlLoss    = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?is)\b(drop\s+(table|database|schema|keyspace|view|materialized|user|role|owned|column|type|function|extension|partition|index|sequence|trigger|policy|procedure)\b` +
			`|truncate\s+["\x60\w]|delete\s+from\b|alter\s+table\b[^;]*\bdrop\b)|\.(drop|dropDatabase|deleteMany|remove)\s*\(`)
	})
	sqlUpdate = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?is)\bupdate\s+(?:\S+\s+){1,4}?set\b[^;]*`) })
)

// destroysData reports whether a database client is given a statement that drops,
// deletes, or overwrites every row.
func destroysData(cmd command) bool {
	texts := cmd.args
	if cmd.input != nil {
		texts = append(slices.Clone(texts), *cmd.input)
	}
	return slices.ContainsFunc(texts, func(text string) bool {
		if len(text) > 2 && text[0] == '-' && text[1] != '-' {
			text = text[2:] // as in -cDROP
		}
		plain := sqlComment().ReplaceAllString(text, " ")
		everyRow := func(update string) bool { return !strings.Contains(strings.ToLower(update), "where") }
		return sqlLoss().MatchString(text) || sqlLoss().MatchString(plain) || slices.ContainsFunc(sqlUpdate().FindAllString(plain, -1), everyRow)
	})
}
