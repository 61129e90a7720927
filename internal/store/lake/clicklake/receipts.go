package clicklake

import (
	"errors"
	"fmt"
)

// errBehind is ClickHouse's answer when whole fails.
var errBehind = errors.New("it lacks rows that were written to it; if a replica lags, run again once it has caught up, " +
	"and if a part was detached or lost, attach it or restore a backup")

// receiptsOf is the owner that an owner's receipts are filed under. It shares
// the owner's partition, so a receipt is in one part with the rows it stands for.
func receiptsOf(owner uint64) uint64 { return owner + 1<<62 }

// whole is a condition that holds, or fails the statement if the server that
// runs it lacks a part with published rows of the owner.
func (o *owner) whole() string {
	if o.Receipts == 0 {
		return "true"
	}
	return fmt.Sprintf("(SELECT throwIf(count() < %d) FROM %s WHERE %s) = 0", o.Receipts, o.Kind.table(), o.publishedUnder(receiptsOf(o.ID)))
}

// miscount is the error of a result that has more or fewer rows than it should.
func miscount(what string, got, want int64) error {
	if got == want {
		return nil
	}
	return fmt.Errorf("the lake's ClickHouse gave %d %s where there are %d; see that no setting or row policy of its user hides rows, and run again", got, what, want)
}
