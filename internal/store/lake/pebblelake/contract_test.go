package pebblelake_test

import (
	"testing"

	"github.com/waybill/waybill/internal/store/lake"
	"github.com/waybill/waybill/internal/store/lake/laketest"
	"github.com/waybill/waybill/internal/store/lake/pebblelake"
)

func TestContract(t *testing.T) {
	laketest.Run(t, func(t *testing.T) laketest.Opener {
		dir := t.TempDir()
		return func() (lake.Lake, error) { return pebblelake.Open(dir, pebblelake.Options{}) }
	})
}
