package pipeline_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/store/control"
	"github.com/waybill/waybill/internal/testkit/rig"
	"github.com/waybill/waybill/pipeline"
)

func TestASourceIsOpenedOutsideTheLock(t *testing.T) {
	t.Parallel()
	var c company
	var writes []error
	adjust := func(o *pipeline.Options) {
		o.NewSource = func(_ *config.Source, d *config.Dataset) (extract.Source, error) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			writes = append(writes, c.Control.Update(ctx, func(*control.Tx) error { return nil }))
			return c.Table(d.Table), nil
		}
	}
	c = company{rig.Start(t, products, rig.Options{Serve: true, FakeClock: true, Adjust: adjust}), t}
	c.add("a")
	want(t, "writes while it was opened", writes, "[<nil>]")
}

func TestAProvidersExpressionsAreBounded(t *testing.T) {
	c := newCompany(t)
	c.add("a", "accounts")
	const stream = `{"mappings": {"n": {"expr": %q}}}`
	says(t, fmt.Sprint(c.put(config.StreamKind, "a-accounts", stream, `string(id) matches "("`)), "missing closing )")
	c.must(c.put(config.StreamKind, "a-accounts", stream, `let s = repeat("x", 100000); let r = 1..1000; all(r, all(r, all(r, s != "")))`))
	c.Sync("a-accounts")
	says(t, c.Record("a-accounts", "1").Problem.Message, "more than 128 MiB")
}
