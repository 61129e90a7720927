package control

import (
	"database/sql"
	"time"
)

// An action has an ID that its caller chose, so that asking twice does it once.

// BeginAction reports whether the action is the caller's to do. If not, done
// says whether it has a result yet.
func (t *Tx) BeginAction(id string, now time.Time) (mine, done bool, result string) {
	if t.exec(`INSERT INTO waybill_actions (id, created_at) VALUES ($1, $2) ON CONFLICT (id) DO NOTHING`, id, now.UnixMicro()) == 1 {
		return true, false, ""
	}
	stored := first(values[sql.NullString](t, `SELECT result FROM waybill_actions WHERE id = $1`, id))
	return false, stored.Valid, stored.String
}

// EndAction stores what a repeat of the action is to be told.
func (t *Tx) EndAction(id, result string) {
	t.exec(`UPDATE waybill_actions SET result = $2 WHERE id = $1`, id, storable(result))
}

// ForgetAction lets an action that failed be tried again.
func (t *Tx) ForgetAction(id string) { t.exec(`DELETE FROM waybill_actions WHERE id = $1`, id) }

// PruneActions forgets those from before a time.
func (t *Tx) PruneActions(before time.Time) {
	t.exec(`DELETE FROM waybill_actions WHERE created_at < $1`, before.UnixMicro())
}
