package webhook

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/waybill/waybill/destinations"
)

func TestAcknowledgements(t *testing.T) {
	const owed, none, errorList = "owed", "<nil>", `map(body.errors, {{id: ids[.index], status: "rejected"}})`
	cut := func(start string) http.HandlerFunc { return say(200, start, "Content-Length", "999") }
	endless := func(start string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			more := []byte(strings.Repeat("x", 1<<16))
			for _, err := fmt.Fprint(w, start); err == nil; {
				_, err = w.Write(more)
			}
		}
	}
	for i, c := range []struct {
		answer           http.HandlerFunc
		expression, want string
	}{
		{say(200, `{"acknowledgements":[{"id":"1","status":"rejected","error_code":"bad","message":"no @"}],"rest":"accepted"}`), "", "&{[{1 rejected bad no @}] accepted}"},
		{say(202, `{"acknowledgements":[{"id":12345678901234567890,"status":"RETRY","error_code":7,"message":null}]}`), "", "&{[{12345678901234567890 retry 7 }] }"},
		{say(200, `{"acknowledgements":[{"id":[1, "a"],"status":"failed"}]}`), "", `&{[{[1,"a"] retry  status "failed" is not accepted, rejected or retry.}] }`},
		{say(200, `{"rest":"retry"}`), "", "&{[] retry}"},
		{say(200, `{"ok":true,"rest":"api"}`), "", none},
		{say(200, `{"acknowledgements":"thanks"}`), "", none},
		{say(200, `{oops`), "", none},
		{say(200, `[1]`), "", none},
		{cut("<html>"), "", none},
		{endless("<html>"), "", none},
		{say(200, `{"acknowledgements":[{"status":"retry"}]}`), "", owed},
		{say(200, `{"acknowledgements":[{"id":`), "", owed},
		{cut(""), "", owed},
		{cut(`{"ack`), "", owed},
		{endless(`{"a":"`), "", owed},
		{say(207, `{"errors":[{"index":1}]}`), errorList, "&{[{2 rejected  }] }"},
		{say(200, `{"errors":[]}`), errorList, none},
		{say(202, ``), `{rest: status == 202 ? "retry" : "accepted"}`, "&{[] retry}"},
		{say(200, `{}`), `nil`, none},
		{say(200, `{"errors":[{"index":9}]}`), errorList, owed},
		{say(200, `<html>`), errorList, owed},
		{cut(`[`), `[]`, owed},
		{say(200, `{}`), `[{id: "other", status: "rejected"}]`, owed},
		{say(200, `{}`), `{id: "1", status: "rejected"}`, owed},
		{say(200, `{}`), `"yes"`, owed},
	} {
		d := open(t, serve(t, c.answer).URL, Options{ResponseAcks: c.expression})
		answer := d.Send(t.Context(), batchOf(false, `{}`, `{}`))
		got := fmt.Sprint(answer.Acks)
		if answer.Outcome != destinations.Accepted {
			got = owed
			equal(t, "in doubt", answer.InDoubt, true)
		}
		equal(t, fmt.Sprint("case ", i, " ", answer.Message), got, c.want)

		// A record that travels alone has no acknowledgements to lose.
		answer = d.Send(t.Context(), batchOf(true, `{}`))
		equal(t, fmt.Sprint("case ", i, " alone"), answer, destinations.Answer{Outcome: destinations.Accepted, Status: answer.Status})
	}
}

func FuzzInlineAcks(f *testing.F) {
	f.Add(`{"acknowledgements":[{"id":1,"status":"retry","message":{}}],"rest":"accepted"}`)
	f.Fuzz(func(t *testing.T, body string) {
		acks, _ := inlineAcks([]byte(body))
		if acks == nil {
			return
		}
		for _, ack := range acks.Records {
			if _, known := ackStatus([]byte(`"` + ack.Status + `"`)); !known || ack.ID == "" {
				t.Errorf("%+v", ack)
			}
		}
	})
}
