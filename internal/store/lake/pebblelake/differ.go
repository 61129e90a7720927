package pebblelake

import (
	"cmp"

	"github.com/waybill/waybill/internal/store/lake"
	"github.com/waybill/waybill/schemas"
)

// change is a record that a commit stores.
type change struct {
	lake.Record
	hash schemas.Hash
}

// differ decides what becomes of each ID. IDs must come in order.
type differ struct {
	heads, bodies *cursor
	emit          func(*change) error
	onClash       func(id []byte, rank lake.Rank, line int) error

	counts lake.Diff
	change change
}

// compare handles an ID that has a row, and leaves heads past it.
func (d *differ) compare(row *winner) error {
	value, err := d.heads.find(row.id)
	if err != nil {
		return err
	}
	var stored head
	exists := value != nil
	if exists {
		if stored, err = decodeHead(value); err != nil {
			return err
		}
		d.heads.next()
	}
	wasLive, isLive := exists && stored.live(), head{hash: row.hash, deleted: row.deleted}.live()
	switch {
	case row.failed, row.clash && d.onClash == nil:
		return nil
	case row.clash:
		return d.onClash(row.id, row.rank, row.line)
	case exists && stored.deleted == row.deleted && (stored.hash == row.hash || row.deleted && stored.hash == lake.ForgottenHash(row.hash)):
		d.counts.Unchanged++
		return nil
	case !isLive && wasLive:
		d.counts.Deleted++
	case !isLive:
		d.counts.Unchanged++
	case wasLive:
		d.counts.Updated++
	default:
		d.counts.Inserted++
	}
	data, err := row.data()
	if err != nil {
		return err
	}
	d.change = change{lake.Record{ID: row.id, Data: data, Deleted: row.deleted, Erased: len(data) == 0}, row.hash}
	return d.emit(&d.change)
}

// missing handles the stored record that heads stands on, which has no row.
func (d *differ) missing() error {
	defer d.heads.next()
	stored, err := decodeHead(d.heads.value())
	if err != nil || stored.deleted {
		return err
	}
	body, err := d.bodies.find(d.heads.id())
	if len(body) == 0 {
		return cmp.Or(err, lake.ErrCorrupt)
	}
	if stored.live() {
		d.counts.Deleted++
		d.counts.Missing++
	} else {
		d.counts.Unchanged++
	}
	d.change = change{lake.Record{ID: d.heads.id(), Data: body[1:], Deleted: true, Erased: len(body) == 1}, stored.hash}
	return d.emit(&d.change)
}
