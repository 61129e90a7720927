package providers

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/engine/erasure"
	"github.com/waybill/waybill/internal/engine/setup"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
)

// Delete removes a resource that no other refers to, with its state. It sends
// nothing to a destination.
func (s *Service) Delete(ctx context.Context, scope Scope, kind config.Kind, id string) error {
	var begun string
	err := s.Update(ctx, func(t setup.Txn) error {
		c := &change{Txn: t, scope: scope, next: t.Setup}
		r, err := c.find(kind, id)
		if err != nil {
			return err
		}
		if kind == config.StreamKind {
			stored, _ := parse(kind, r.Definition) // It was checked when it was stored.
			if err := scope.mayDefine(nil, stored); err != nil {
				return err
			}
		}
		if user := c.userOf(r); user != nil {
			return run.Refuse(run.CodeInUse, "%s %q refers to %s %q; delete or change that first", user.Kind, user.Name, kind, id)
		}
		t.Audit(ctx, t.Now, run.LogEntry{EventType: string(kind) + ".deleted", ProviderID: r.Provider, ResourceID: id, PreviousObject: Shown(t.Setup, kind, id)}, true)
		begun = erasure.Begin(t, &control.Erasure{Resources: []*control.Resource{r}})
		return nil
	})
	if err == nil {
		s.Eraser.AwaitDrop(ctx, begun)
	}
	return err
}

// userOf returns a resource that refers to r, or nil.
func (c *change) userOf(r *control.Resource) *control.Resource {
	for _, other := range c.resources {
		if other.Erasing || other.Definition == nil {
			continue
		}
		b, _ := parse(other.Kind, other.Definition)
		after := []string{b.text("after")}
		_ = json.Unmarshal(b["after"], &after) // One name, or a list of them.
		if parents[other.Kind] == r.Kind && b.text(string(r.Kind)+"_id") == r.Name || r.Kind == config.StreamKind && slices.Contains(after, r.Name) {
			return other
		}
	}
	return nil
}
