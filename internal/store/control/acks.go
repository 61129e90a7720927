package control

import "github.com/waybill/waybill/internal/run"

// A ledger has one writer, so posted acknowledgements wait in an inbox until
// a node holds the stream.

// AddAcks puts acknowledgements in a stream's inbox.
func (t *Tx) AddAcks(stream string, acks run.PostedAcks) {
	t.exec(`INSERT INTO waybill_acks (seq, stream, node, doc) VALUES ($1, $2, '', $3)`, t.nextSeq("waybill_acks"), stream, encode(t, acks))
}

// Inbox is a stream with acknowledgements to apply, and the node applying them.
type Inbox struct{ Stream, Node string }

// Inboxes lists those that are not empty.
func (t *Tx) Inboxes() []Inbox {
	return rows(t, func(i *Inbox) []any { return []any{&i.Stream, &i.Node} }, `SELECT stream, MAX(node) FROM waybill_acks GROUP BY stream`)
}

// claimBytes bounds what is applied at once; the post that passes it is the last.
const claimBytes = 8 << 20

// ClaimAcks gives a node the oldest of a stream's acknowledgements.
func (t *Tx) ClaimAcks(stream, node string) (claimed []run.PostedAcks) {
	t.exec(`UPDATE waybill_acks SET node = $2 WHERE seq IN (SELECT seq FROM (
			SELECT seq, SUM(LENGTH(doc)) OVER (ORDER BY seq) - LENGTH(doc) AS earlier FROM waybill_acks WHERE stream = $1
		) AS inbox WHERE earlier < $3)`, stream, node, claimBytes)
	for _, acks := range docs[run.PostedAcks](t, `SELECT doc FROM waybill_acks WHERE stream = $1 AND node = $2 ORDER BY seq`, stream, node) {
		claimed = append(claimed, *acks)
	}
	return claimed
}

// DeleteAcks removes what a node claimed, once it is applied.
func (t *Tx) DeleteAcks(stream, node string) {
	t.exec(`DELETE FROM waybill_acks WHERE stream = $1 AND node = $2`, stream, node)
}

// ReleaseAcks puts back what a node claimed. It may have applied some of it.
func (t *Tx) ReleaseAcks(stream, node string) {
	t.VoidCounts(run.Load, stream)
	t.exec(`UPDATE waybill_acks SET node = '' WHERE stream = $1 AND node = $2`, stream, node)
}
