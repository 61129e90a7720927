package control

import (
	"testing"

	"github.com/waybill/waybill/internal/run"
)

// The docs are as format 1 wrote them.
func TestASubjectOfFormat1KeepsItsFailure(t *testing.T) {
	onBothEngines(t, func(p place) {
		p.update(p.open(), func(tx *Tx) {
			failed := putLoad(tx, "failed", "out", &noon)
			failed.Status, failed.Error = run.Failed, run.Errorf(run.BlameDestination, "throttled", "no more")
			tx.PutRun(failed)
			tx.exec(`INSERT INTO waybill_subjects (kind, name, doc) VALUES ('load', 'out', $1), ('load', 'partly', $2)`,
				`{"kind":"load","name":"out","last":{"id":"retry","status":"cancelled"},"reported":"failed","failing":true}`,
				`{"kind":"load","name":"partly","last":{"id":"last","status":"partial"},"reported":"partial"}`)
			all := tx.Standings(run.Load, []string{"out", "partly"})
			p.equal("the failure", []any{all["out"].Failure.RunID, all["out"].Failure.Cause}, "[failed no more]")
			p.equal("an incident is open", all["partly"].Failing, "true")
		})
	})
}
