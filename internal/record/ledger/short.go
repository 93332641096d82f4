package ledger

import (
	"errors"
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"

	"github.com/postern/postern/receipt"
)

// An action's line is 2 KB, most of it the same in every action. A row of that size
// would take a new page in nearly every commit, and that changes four more. So
// until its block is packed, and in its intent, a line is compressed against this
// sample. It is part of the stored format, and never changes.
const sample = `{"kind":"action","log":"postern/","seq":1,"time":"2027-01-01T00:00:00.000000Z","control":3,"receipt":{"actor":{"id":"agent:claude-code:session/s-","type":"agent"},` +
	`"agent":{"framework":"unknown","framework_version":"unknown","model":"unknown"},"arguments_hash":"","completeness_score":0.947,` +
	`"execution":{"completed_at":"2027-01-01T00:00:00.000000Z","status":"success"},"issued_at":"2027-01-01T00:00:00.000000Z",` +
	`"policy":{"decision":"allow","name":"postern.default","version":"1"},"prior_receipt":{"receipt_hash":"","receipt_id":""},` +
	`"provenance":{"actor.id":"observed","actor.type":"observed","agent.framework":"observed","agent.framework_version":"observed",` +
	`"agent.model":"synthesized","arguments_hash":"observed","execution.completed_at":"observed","execution.status":"observed",` +
	`"issued_at":"observed","policy.decision":"observed","policy.name":"observed","policy.version":"observed",` +
	`"prior_receipt.receipt_hash":"observed","prior_receipt.receipt_id":"observed","receipt_id":"observed","target.environment":"observed",` +
	`"target.system":"observed","tool.capability":"observed","tool.name":"observed"},"receipt_hash":"","receipt_id":"",` +
	`"target":{"environment":"prod","system":""},"tool":{"capability":"","name":""},"version":"agentboundary/v0.2-alpha"},` +
	`"action":{"workspace":"default","session":"s-","agent":"claude-code","effect":"read","decision":"allow","decided_at":"2027-01-01T00:00:00.000000000Z",` +
	`"arguments_digest":"","reasons":[{"code":"effect_default","rule":"effect.write","message":"a write is allowed"}],` +
	`"inputs":{"revision":1,"tainted":true,"channel":"dm"},"reported_by":"host:"}}`

var dictionary = sync.OnceValue(func() *s2.Dict { return s2.MakeDict([]byte(sample), nil) })

// Only lines of these lengths are compressed. The result starts with the length as a
// varint, which from 128 on is never the brace that starts a line.
const shortenFrom, shortenTo = 128, 64 << 10

// A rendered entry is its line, and the short form that is stored. They are valid until release.
type rendered struct {
	line, short []byte
	room        [2][4 << 10]byte
}

var renderings = sync.Pool{New: func() any { return new(rendered) }}

func render(e *receipt.Entry) (r *rendered, err error) {
	r = renderings.Get().(*rendered)
	if r.line, err = e.AppendLine(r.room[0][:0]); err != nil {
		return nil, err
	}
	if r.short = r.line; len(r.line) >= shortenFrom && len(r.line) <= shortenTo {
		r.short = dictionary().Encode(r.room[1][:], r.line)
	}
	return r, nil
}

func (r *rendered) release() { renderings.Put(r) }

// expand appends to dst the line that has a short form.
func expand(dst, short []byte) ([]byte, error) {
	if len(short) == 0 || short[0] == '{' {
		return append(dst, short...), nil
	}
	size, err := s2.DecodedLen(short)
	if err != nil || size > shortenTo {
		return dst, errors.Join(s2.ErrCorrupt, err)
	}
	dst = slices.Grow(dst, size)
	if _, err := dictionary().Decode(dst[len(dst):], short); err != nil {
		return dst, err
	}
	return dst[:len(dst)+size], nil
}
