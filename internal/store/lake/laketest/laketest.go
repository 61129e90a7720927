// Package laketest is the contract suite that every lake passes.
package laketest

import (
	"testing"

	"github.com/waybill/waybill/internal/store/lake"
)

// Opener opens the same stored state each time that it is called. The suite
// closes a lake before it opens the next.
type Opener func() (lake.Lake, error)

// Run checks a lake against its contract. Each call of fresh gives the Opener
// of a new, empty state.
func Run(t *testing.T, fresh func(t *testing.T) Opener) {
	for _, test := range []struct {
		name string
		run  func(*Driver)
	}{
		{"UnknownNames", unknownNames},
		{"SimilarNames", similarNames},
		{"Diff", diffCounts},
		{"SharedIDs", sharedIDs},
		{"Commit", commit},
		{"SupersededStage", supersededStage},
		{"Spans", spans},
		{"OddIDs", oddIDs},
		{"CallbackErrors", callbackErrors},
		{"Snapshot", snapshot},
		{"Entries", entries},
		{"Unsettled", unsettled},
		{"Advance", advance},
		{"UnrecordedMarks", unrecordedMarks},
		{"SupersededLedger", supersededLedger},
		{"MarkBesideRecord", markBesideRecord},
		{"RacingStages", racingStages},
		{"ManyRecords", manyRecords},
		{"Drop", drop},
		{"DropFencesWriters", dropFencesWriters},
		{"Erase", erase},
		{"Forget", forget},
		{"Model", againstModel},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			test.run(Drive(t, fresh(t)))
		})
	}
}
