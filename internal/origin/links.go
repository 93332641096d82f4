package origin

import (
	"html"
	"iter"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"golang.org/x/net/publicsuffix"
	"golang.org/x/text/unicode/norm"

	"github.com/postern/postern/internal/visible"
)

// Links yields everything in text that a mail or chat client might turn into a
// link: URLs, bare host names, and the targets of Markdown and HTML links. The
// type is Email for mailto: and URL for the rest. A link may well fail
// [Normalize], and then nothing vouches for it.
func Links(text string) iter.Seq2[Type, string] {
	return func(yield func(Type, string) bool) {
		for word := range strings.FieldsSeq(text) {
			if !strings.ContainsAny(strings.TrimRight(word, ".:,"), ".:/&。．｡") {
				continue
			}
			if !wordLinks(unescapeMarkup(word), yield) {
				return
			}
		}
	}
}

var markupEscape = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`&#[xX]?[0-9a-fA-F]+;?|&[a-zA-Z]+;|\\[.:/_-]`)
})

func unescapeMarkup(word string) string {
	if !strings.ContainsAny(word, `&\`) {
		return word
	}
	return markupEscape().ReplaceAllStringFunc(word, func(m string) string {
		return html.UnescapeString(strings.TrimPrefix(m, `\`))
	})
}

// wordLinks splits a word where markup would, and looks at each piece.
func wordLinks(word string, yield func(Type, string) bool) bool {
	target := false // the piece is where markup expects a URL
	for word != "" {
		end, skip := len(word), 0
		for i := 0; i < len(word) && skip == 0; i++ {
			if strings.HasPrefix(word[i:], "](") {
				end, skip = i, 2
			} else if strings.IndexByte("<>\"`", word[i]) >= 0 {
				end, skip = i, 1
			}
		}
		piece := word[:end]
		if t, s := pieceLink(piece, target); s != "" && !yield(t, s) {
			return false
		}
		target = skip == 2 || strings.HasSuffix(piece, "=") || target && piece == ""
		word = word[end+skip:]
	}
	return true
}

// pieceLink returns the first link in a piece. It runs to the piece's end, so
// that whatever follows a vouched URL spoils it.
func pieceLink(piece string, target bool) (Type, string) {
	lower := lowerASCII(piece)
	start := bareHost(piece)
	for _, mark := range []string{"://", "http:", "https:", "mailto:", "javascript:"} {
		i := strings.Index(lower, mark)
		if i < 0 || len(trimLink(piece[i:])) <= len(mark) {
			continue
		}
		for mark == "://" && i > 0 && isScheme(piece[i-1:i]) {
			i--
		}
		if start < 0 || i <= start {
			start = i
		}
	}
	if start < 0 {
		scheme, _, found := strings.Cut(piece, ":")
		switch {
		case target && (strings.HasPrefix(piece, "//") || found && isScheme(scheme) && strings.Contains(piece, "/")):
			start = 0
		case strings.HasPrefix(piece, "//") && strings.Contains(trimLink(piece), "."), strings.Contains(piece, "=//"), strings.Contains(piece, "='//"):
			start = strings.Index(piece, "//")
		default:
			return "", ""
		}
	}
	if strings.HasPrefix(lower[start:], "mailto:") {
		return Email, trimLink(piece[start+len("mailto:"):])
	}
	return URL, strings.TrimPrefix(trimLink(piece[start:]), "//")
}

// trimLink drops the punctuation of the sentence around a link.
func trimLink(s string) string {
	unopened := strings.Count(s, ")") - strings.Count(s, "(")
	for s != "" {
		r, size := utf8.DecodeLastRuneInString(s)
		if r == ')' && unopened > 0 {
			unopened--
		} else if !strings.ContainsRune(".,;:!?'*_~]}’”»…。，、！？）", r) {
			break
		}
		s = s[:len(s)-size]
	}
	return s
}

// bareHost returns where the first host name in piece starts, or -1. The domain
// of an email address is not one.
func bareHost(piece string) int {
	for start := 0; start < len(piece); {
		n := strings.IndexFunc(piece[start:], func(r rune) bool { return !inHost(r) })
		if n < 0 {
			n = len(piece) - start
		}
		name, after := piece[start:start+n], piece[start+n:]
		hasPath := len(after) > 1 && strings.IndexByte("/?#", after[0]) >= 0 && inHost(rune(after[1])) ||
			len(after) > 1 && (after[0] == '/' || after[0] == ':' && unicode.IsDigit(rune(after[1])))
		mailDomain := start > 1 && piece[start-1] == '@' && !hasPath
		local := strings.HasPrefix(after, "@") || strings.HasPrefix(after, "+") && strings.Contains(after[:min(len(after), 64)], "@")
		if !mailDomain && !local && linkable(name, hasPath) {
			return start + len(name) - len(strings.TrimLeft(name, "._-"))
		}
		_, size := utf8.DecodeRuneInString(after)
		start += n + max(size, 1)
	}
	return -1
}

func inHost(r rune) bool {
	if r < utf8.RuneSelf {
		return alphanumeric(byte(r)) || r == '.' || r == '-' || r == '_'
	}
	return unicode.In(r, unicode.L, unicode.M, unicode.N) || visible.Hidden(r) || strings.ContainsRune("。．｡", r)
}

// fileEndings are top-level domains that far more often end a file's name.
var fileEndings = []string{"cc", "java", "md", "mk", "ml", "mov", "pl", "pm", "ps", "py", "rs", "sh", "so", "tf", "zip"}

func linkable(name string, hasPath bool) bool {
	if !isASCII(name) {
		name = strings.Map(func(r rune) rune {
			if r == '。' {
				return '.'
			} else if visible.Hidden(r) {
				return -1
			}
			return r
		}, norm.NFKC.String(name))
	}
	name = strings.Trim(name, "._-")
	dot := strings.LastIndexByte(name, '.')
	if dot < 0 {
		return false
	}
	name = lowerASCII(name)
	if _, err := netip.ParseAddr(name); err == nil {
		return hasPath
	}
	// In scripts without spaces, the sentence goes on right after the name.
	top := name[dot+1:]
	if i := strings.IndexFunc(top, unspaced); i > 0 {
		top = top[:i]
	}
	switch {
	case strings.HasPrefix(name, "www."), top == "example":
		return true
	case slices.Contains([]string{"test", "invalid", "local", "localhost", "internal"}, top):
		return hasPath
	case slices.Contains(fileEndings, top):
		return hasPath || strings.Count(name, ".") > 1
	}
	top, err := domain(top)
	if err != nil {
		return false
	}
	_, listed := publicsuffix.PublicSuffix("a." + top)
	return listed
}

// unspaced reports whether r is of a script that puts no spaces between words.
func unspaced(r rune) bool {
	return r >= 0x0e00 && (unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai) ||
		strings.ContainsRune("。，、！？：；（）「」", r))
}

func alphanumeric(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9' }
