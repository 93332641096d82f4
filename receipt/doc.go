// Package receipt defines the evidence that Postern writes, and verifies it
// offline. It does no I/O beyond the readers and writers it is handed.
//
// To check an export, or another emitter's AgentBoundary receipts, call
// [Verify] and read the [Report].
//
// To write evidence, fill a [Receipt], [Receipt.Seal] it, put it in an [Entry]
// and append [Entry.Line] to a Merkle log. People sign a [Statement]; a
// [Roster] follows the log's control entries and says whose signature counts.
// [Export.Write] renders the logs, or a part of them, for a stranger.
package receipt
