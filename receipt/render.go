package receipt

import (
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// An object appends JSON without reflection, since every call renders a receipt
// twice: once to hash it and once for the log.
type object []byte

func (o object) name(name string) object {
	if o[len(o)-1] != '{' {
		o = append(o, ',')
	}
	return append(append(append(o, '"'), name...), '"', ':')
}

func (o object) open(name string) object { return append(o.name(name), '{') }
func (o object) close() object           { return append(o, '}') }

func (o object) text(name, value string) object { return o.name(name).quote(value) }

// quote writes invalid UTF-8 as U+FFFD: a strange name must not cost an action its receipt.
func (o object) quote(value string) object {
	for i := range len(value) {
		if c := value[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			quoted, _ := jsontext.AppendQuote(nil, value)
			return append(o, quoted...)
		}
	}
	return append(append(append(o, '"'), value...), '"')
}

func (o object) optional(name, value string) object {
	if value == "" {
		return o
	}
	return o.text(name, value)
}

func (o object) integer(name string, n int64) object { return strconv.AppendInt(o.name(name), n, 10) }

func (o object) time(name string, t time.Time) object {
	return append(t.UTC().AppendFormat(append(o.name(name), '"'), time.RFC3339Nano), '"')
}

// appendJSON appends the receipt's RFC 8785 form: members are in sorted order.
func (r *Receipt) appendJSON(dst []byte) []byte {
	o := object(append(dst, '{'))
	o = o.open("actor").optional("display_name", r.Actor.DisplayName).text("id", r.Actor.ID).text("type", r.Actor.Type).close()
	o = o.open("agent").text("framework", r.Agent.Framework).text("framework_version", r.Agent.FrameworkVersion).
		text("model", r.Agent.Model).optional("model_version", r.Agent.ModelVersion).close()
	if a := r.Approval; a != nil {
		o = o.open("approval").time("approved_at", a.ApprovedAt).
			open("approver").optional("display_name", a.Approver.DisplayName).text("id", a.Approver.ID).optional("role", a.Approver.Role).close().
			optional("context", a.Context).close()
	}
	o = o.text("arguments_hash", r.ArgumentsHash)
	scored := r.Provenance != Provenance{}
	if scored {
		o = strconv.AppendFloat(o.name("completeness_score"), r.Score, 'f', -1, 64)
	}
	o = o.open("execution").time("completed_at", r.Execution.CompletedAt).optional("error_code", r.Execution.ErrorCode).
		optional("result_ref", r.Execution.ResultRef).text("status", r.Execution.Status).close()
	o = o.time("issued_at", r.IssuedAt)
	o = o.open("policy").text("decision", r.Policy.Decision).text("name", r.Policy.Name).text("version", r.Policy.Version).close()
	if r.Prior != nil {
		o = o.open("prior_receipt").text("receipt_hash", r.Prior.Hash).text("receipt_id", r.Prior.ID).close()
	}
	if scored {
		o = o.open("provenance")
		for i, source := range r.Provenance.sources {
			if source != 0 {
				o = append(append(append(o.name(fields[i].path), '"'), sourceWords[source]...), '"')
			}
		}
		o = o.close()
	}
	o = o.optional("receipt_hash", r.Hash).text("receipt_id", r.ID)
	o = o.open("target").text("environment", r.Target.Environment).optional("resource_id", r.Target.ResourceID).text("system", r.Target.System).close()
	o = o.open("tool").text("capability", r.Tool.Capability).text("name", r.Tool.Name).optional("version", r.Tool.Version).close()
	return o.text("version", r.Version).close()
}

// value appends JSON from elsewhere, checked and on one line.
func (o object) value(name string, v jsontext.Value) (object, error) {
	if len(v) == 0 {
		return o, nil
	}
	return jsontext.AppendFormat(o.name(name), v, jsontext.AllowInvalidUTF8(true))
}

func appendList[T any](o object, name string, items []T, appendItem func(object, T) object) object {
	if len(items) == 0 {
		return o
	}
	o = append(o.name(name), '[')
	for _, item := range items {
		o = append(appendItem(o, item), ',')
	}
	o[len(o)-1] = ']'
	return o
}
