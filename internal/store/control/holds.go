package control

import "time"

// PutHold notes when a destination's rate limits and Retry-After next let a
// request start, for the node that sends to it next. It never shortens a hold.
func (t *Tx) PutHold(destination string, until time.Time) {
	t.exec(`INSERT INTO waybill_holds (destination, ends_at) VALUES ($1, $2)
		ON CONFLICT (destination) DO UPDATE SET ends_at = $2 WHERE waybill_holds.ends_at < $2`, destination, until.UnixMicro())
}

// Hold returns a time long past if the destination was never held.
func (t *Tx) Hold(destination string) time.Time {
	return time.UnixMicro(first(values[int64](t, `SELECT ends_at FROM waybill_holds WHERE destination = $1`, destination)))
}
