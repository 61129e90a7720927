package console

import (
	"context"
	"errors"
	"net/http"

	"github.com/waybill/waybill/internal/server/access"
	"github.com/waybill/waybill/internal/server/api"
)

// createLink answers with the link itself, which a redirect would put in a URL.
func (c *console) createLink(w http.ResponseWriter, r *http.Request, v visitor) {
	provider := r.PathValue("id")
	var made api.OneMagicLink
	_, err := v.once(r, func(ctx context.Context) (_ string, err error) {
		wish := api.LinkRequest{MagicLink: api.LinkWish{Product: r.URL.Query().Get("product")}}
		made, err = api.Call[api.OneMagicLink](ctx, c.api.ClientAs(access.From(r.Context())), http.MethodPost, api.Path("/import/providers/%s/magic-links", provider), wish)
		return made.MagicLink.ID, err
	})
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		c.refuse(w, r, v.token, refusal.GetStatus(), refusal.Message)
		return
	} else if err != nil {
		c.fail(w, r, v.token, err)
		return
	}
	made.MagicLink.ProviderID = provider
	c.render(w, r, http.StatusOK, page{Template: "new-link", Title: "Portal link", Section: "providers", Token: v.token, View: made.MagicLink})
}
