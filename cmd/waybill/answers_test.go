package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/waybill/waybill/internal/testkit/rig"
)

func TestARecordThatA200RefusesIsRejected(t *testing.T) {
	t.Parallel()
	tokens := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.FormValue("audience") == "crm" && r.FormValue("resource") == "people" {
			_, _ = w.Write([]byte(`{"access_token": "granted"}`))
		}
	}))
	defer tokens.Close()
	s := newShop(t, "")
	s.Write("waybill.yaml", strings.Replace(s.config, "type: webhook_batch", `type: webhook_record, delete_template: {method: DELETE},
  response_acks: 'len(body.errors) > 0 ? {rest: "rejected"} : nil',
  auth: {oauth2: {token_url: "`+tokens.URL+`", client_id: a, client_secret: hunter22, audience: crm, params: {resource: people}}}`, 1))
	s.receiver.Script(func(r *rig.Request) rig.Reply {
		if r.Has("2") {
			return rig.Reply{Status: http.StatusOK, Body: `{"errors": [{"message": "name is taken"}]}`}
		}
		return rig.Reply{}
	})
	s.set(map[string]string{"1": "a", "2": "a"})
	s.Run("run").Exits(1).Says("1 delivered", `rejected: record "2"`)
	s.OK("explain", "out", "2").Says("name is taken")
}
