// Package access decides who may do what. A request has a Principal, every
// route and page has a Rule, and Rule.Check is the one place where they meet.
package access

import (
	"context"

	"github.com/waybill/waybill/internal/engine/providers"
	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/control"
)

// Principal is who asks. The zero Principal is a stranger, who may do only what is Public.
type Principal struct {
	// ID is that of its key or link, as the audit log has it.
	ID   string
	Name string
	Role run.Role
	// Provider is empty for the operator.
	Provider string
	// Product is empty for all but a portal link.
	Product string
}

var (
	// ServerKey holds server.api_key, or the key that was generated in its place.
	ServerKey = Principal{ID: "server.api_key", Role: run.RoleAdmin}
	// Command is one that holds the state open itself, and so needs no key.
	Command = Principal{ID: "command", Role: run.RoleAdmin}
)

// PrincipalOf returns the holder of a key or link, or a stranger for nil.
func PrincipalOf(k *control.Key) Principal {
	if k == nil {
		return Principal{}
	}
	return Principal{ID: k.ID, Name: k.Name, Role: k.Role, Provider: k.ProviderID, Product: k.Product}
}

// Known reports whether it is anybody but a stranger.
func (p Principal) Known() bool { return p.ID != "" }

// IsOperator reports whether it is known, and held to no provider.
func (p Principal) IsOperator() bool { return p.Known() && p.Provider == "" }

// nobody is no provider's ID.
const nobody = "\x00"

// Scope is what it is held to. A stranger's has nothing in it.
func (p Principal) Scope() providers.Scope {
	if !p.Known() {
		return providers.Scope{Provider: nobody}
	}
	return providers.Scope{Provider: p.Provider, Product: p.Product}
}

func (p Principal) actor() run.Actor {
	switch {
	case p == Command:
		return run.Actor{ID: p.ID, Type: "command"}
	case p.Product != "":
		return run.Actor{ID: p.ID, Type: "magic_link"}
	}
	return run.Actor{ID: p.ID, Type: "api_key"}
}

type principalKey struct{}

// With returns the context of work that is done for a principal.
func With(ctx context.Context, p Principal) context.Context {
	if p.Known() {
		ctx = run.WithActor(ctx, p.actor())
	}
	return context.WithValue(ctx, principalKey{}, p)
}

// From returns a stranger unless With has named another.
func From(ctx context.Context) Principal {
	p, _ := ctx.Value(principalKey{}).(Principal)
	return p
}
