package pace

import (
	"testing"
	"testing/synctest"
)

// takes reports whether a Take has succeeded once nothing else can happen.
func takes(s *Share, n int) (done func() bool) {
	took := make(chan bool, 1)
	go func() { took <- s.Take(n) }()
	return func() bool {
		synctest.Wait()
		return len(took) == 1 && <-took
	}
}

func TestALoadWaitsForItsOwnRecordsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var budget Budget
		slow := budget.Join(100)
		slow.Take(100)
		freeSlow := slow.Pass()
		slowAgain := takes(slow, 10)

		quick := budget.Join(100)
		for range 3 {
			if !takes(quick, 20)() {
				t.Fatal("a load got nothing, because another held the whole budget")
			}
			if quick.Take(1) {
				t.Fatal("a load got its whole share while the budget was short")
			}
			free := quick.Pass()
			more := takes(quick, 20)
			if more() {
				t.Fatal("a load had two windows out while the budget was short")
			}
			if free(); !more() {
				t.Fatal("a load was not woken by its own answer")
			}
			quick.Pass()()
		}
		if slowAgain() {
			t.Fatal("a load went past its share")
		}
		if freeSlow(); !slowAgain() {
			t.Fatal("a load got nothing with nothing out")
		}
	})
}

func TestSharesFollowTheNumberOfLoads(t *testing.T) {
	var budget Budget
	first, second := budget.Join(100), budget.Join(100)
	if !first.Take(50) || first.Take(1) {
		t.Error("one of two loads should get half, and no more")
	}
	if !second.Take(500) {
		t.Error("a record larger than a share could never be sent")
	}
	if second.Leave(); !first.Take(50) || first.Take(1) {
		t.Error("a load that is left alone should get all, and no more")
	}
	if first.Leave(); budget.held != 0 || budget.shares != 0 {
		t.Errorf("%d bytes and %d shares are left of no load", budget.held, budget.shares)
	}
}
