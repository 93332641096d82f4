package operator

// PurposeMove is the purpose of a proof of a Move.
const PurposeMove = "store.move"

// Move asks to copy the whole state into another database. Its address stays
// out of the log.
type Move struct {
	Engine string `json:"engine"`
}

// RetireUsers stops the servers that use a secret which another replica changed.
func (d *Desk) RetireUsers(secret string) { d.retireUsers(secret) }
