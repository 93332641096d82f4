package receipt

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// A schemaReader reads a receipt and holds it to the AgentBoundary v0.1 or
// v0.2-alpha JSON Schema, formats included. It can be used again.
type schemaReader struct {
	dec  jsontext.Decoder
	in   bytes.Buffer
	path []byte

	// Provenance is half of a receipt's text, and an emitter has few distinct ones.
	provenances map[string]Provenance

	receipt                 *Receipt
	present                 fieldSet
	hasProvenance, hasScore bool
}

// A schemaError also carries the specification's more exact codes, where it has some.
type schemaError struct {
	message string
	codes   []Code
}

func (e *schemaError) Error() string { return e.message }

// read parses text, which must be valid JSON without duplicate names.
func (s *schemaReader) read(text jsontext.Value) (*Receipt, error) {
	s.receipt, s.present, s.hasProvenance, s.hasScore, s.path = new(Receipt), 0, false, false, s.path[:0]
	s.in = *bytes.NewBuffer(text)
	s.dec.Reset(&s.in, jsontext.AllowDuplicateNames(true))
	if err := s.object(s.member); err != nil {
		return nil, err
	}
	return s.receipt, s.checkWhole()
}

// object calls member for each member, with s.path naming it.
func (s *schemaReader) object(member func(name []byte) error) error {
	if token, err := s.dec.ReadToken(); err != nil || token.Kind() != '{' {
		if len(s.path) == 0 {
			return errors.New("a receipt must be a JSON object")
		}
		return fmt.Errorf("%s must be an object", s.path)
	}
	if len(s.path) > 0 {
		s.path = append(s.path, '.')
	}
	parent := len(s.path)
	for s.dec.PeekKind() == '"' {
		name, err := s.string()
		if err != nil {
			return err
		}
		s.path = append(s.path[:parent], name...)
		if err := member(s.path[parent:]); err != nil {
			return err
		}
	}
	_, err := s.dec.ReadToken()
	return err
}

// string returns the next value's text, valid until the next read.
func (s *schemaReader) string() ([]byte, error) {
	quoted, err := s.dec.ReadValue()
	if err != nil || quoted.Kind() != '"' {
		return nil, fmt.Errorf("%s must be a string", s.path)
	}
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1], nil
	}
	return jsontext.AppendUnquote(nil, quoted)
}

func (s *schemaReader) member(name []byte) error {
	if bytes.IndexByte(name, '.') >= 0 || len(name) == 0 {
		return fmt.Errorf("unknown field %q", s.path)
	}
	r := s.receipt
	switch string(s.path) {
	case "approval":
		r.Approval = new(ApprovalBlock)
	case "prior_receipt":
		r.Prior = new(Prior)
	case "actor", "agent", "tool", "target", "policy", "execution", "approval.approver":
	case "provenance":
		return s.provenance()
	case "completeness_score":
		return s.score()
	case "version":
		return s.leaf(&field{format: formatWord, words: []string{Version01, Version02}, text: func(r *Receipt) *string { return &r.Version }})
	case "receipt_hash":
		return s.leaf(&field{format: formatHash, text: func(r *Receipt) *string { return &r.Hash }})
	default:
		i, ok := fieldIndex(string(s.path))
		if !ok {
			return fmt.Errorf("unknown field %q", s.path)
		}
		s.present.add(i)
		return s.leaf(&fields[i])
	}
	return s.object(s.member)
}

func (s *schemaReader) provenance() error {
	text, err := s.dec.ReadValue()
	if err != nil || text.Kind() != '{' {
		return errors.New("provenance must be an object")
	}
	provenance, seen := s.provenances[string(text)]
	if !seen {
		if err := provenance.UnmarshalJSON(text); err != nil {
			return fmt.Errorf("provenance: %w", err)
		}
		if len(text) <= maxProvenanceText && len(s.provenances) < maxProvenances {
			s.provenances[string(text)] = provenance
		}
	}
	s.receipt.Provenance, s.hasProvenance = provenance, true
	return nil
}

func (s *schemaReader) score() error {
	number, err := s.dec.ReadValue()
	if err == nil {
		s.receipt.Score, err = strconv.ParseFloat(string(number), 64)
	}
	if s.hasScore = true; err != nil || s.receipt.Score < 0 || s.receipt.Score > 1 {
		return errors.New("completeness_score must be a number from 0 to 1")
	}
	return nil
}

func (s *schemaReader) leaf(f *field) error {
	raw, err := s.string()
	if err != nil {
		return err
	}
	text, want := string(raw), ""
	switch {
	case f.format == formatTime:
		if *f.time(s.receipt), err = parseTime(text); err == nil {
			return nil
		}
		want = "an RFC 3339 time"
	case f.format == formatName && text == "":
		want = "at least one character"
	case f.format == formatUUID && !isUUID(text):
		want = "a UUID"
	case f.format == formatHash && (len(text) != 64 || strings.Trim(text, "0123456789abcdef") != ""):
		want = "64 lower-case hex digits"
	case f.format == formatWord && !slices.Contains(f.words, text):
		want = "one of " + strings.Join(f.words, ", ")
	default:
		*f.text(s.receipt) = text
		return nil
	}
	return fmt.Errorf("%s must be %s, not %q", s.path, want, text)
}

// checkWhole applies the rules that span members.
func (s *schemaReader) checkWhole() error {
	r := s.receipt
	for i := range fields {
		if f := &fields[i]; f.required && !s.present.has(i) && r.has(f.object) && f.path != "arguments_hash" {
			return fmt.Errorf("%s is missing", f.path)
		}
	}
	switch {
	case r.Version == "":
		return errors.New("version is missing")
	case r.Version == Version01 && (r.Prior != nil || s.hasProvenance || s.hasScore):
		return errors.New("prior_receipt, provenance and completeness_score need version " + Version02)
	case s.hasScore && !s.hasProvenance:
		return errors.New("completeness_score needs provenance")
	case r.Policy.Decision == RequireApproval && r.Approval == nil:
		return &schemaError{"the decision is require-approval, but there is no approval block", []Code{ApprovalRequired}}
	case r.ArgumentsHash == "" && r.Hash == "":
		return &schemaError{"arguments_hash and receipt_hash are missing", []Code{ArgumentsHashRequired, ReceiptHashRequired}}
	case r.ArgumentsHash == "":
		return &schemaError{"arguments_hash is missing", []Code{ArgumentsHashRequired}}
	case r.Hash == "":
		return &schemaError{"receipt_hash is missing", []Code{ReceiptHashRequired}}
	}
	return nil
}

// parseTime reads RFC 3339, which allows a lower-case t and z, but not the
// one-digit hours, decimal commas and day-long offsets that [time.Parse] lets through.
func parseTime(text string) (time.Time, error) {
	t, err := time.Parse(time.RFC3339, strings.ToUpper(text))
	_, offset := t.Zone()
	if err != nil || text[len("2006-01-02T15")] != ':' || strings.Contains(text, ",") || max(offset, -offset) >= 24*60*60 {
		return time.Time{}, errors.New("not RFC 3339")
	}
	return t, nil
}

func isUUID(text string) bool {
	return len(text) == 36 && text[8] == '-' && text[13] == '-' && text[18] == '-' && text[23] == '-' &&
		strings.Count(text, "-") == 4 && strings.Trim(text, "-0123456789abcdefABCDEF") == ""
}
