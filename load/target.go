package load

import (
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/store/lake"
	"github.com/waybill/waybill/schemas"
)

// Moved returns a notice if the stream no longer leads to where its records
// were delivered, and otherwise nothing.
func (j *Job) Moved(state lake.Stream) string {
	if notice := j.providerNotice(state); notice != "" {
		return notice
	}
	change := j.retargeted(state)
	if change == "" {
		return ""
	}
	return fmt.Sprintf("stream %q was delivered to %s; records delivered before are not sent again until you run `waybill load %[1]s --resend all` (or --mark-delivered, if they are there already)",
		j.Stream.Name, change)
}

// retargeted says what has changed, or nothing. A ledger with no route and no
// destination knows the host alone.
func (j *Job) retargeted(state lake.Stream) string {
	switch target := j.destination().Target(); {
	case state.Target == "":
		return ""
	case state.Target != target:
		return state.Target + " and now points at " + target
	case state.Route != "" && state.Route != j.route():
		return target + " and now points at another path there"
	case state.Destination != j.Stream.Destination && j.Config.Destinations[state.Destination] != nil:
		// One URL may lead to two accounts. Had the old name gone, it would be a rename.
		return fmt.Sprintf("the destination %q and now points at %q", state.Destination, j.Stream.Destination)
	}
	return ""
}

// route stands for the path and query of the destination's URI. Secrets are
// masked first, so that a new one changes nothing, and the hash is too short to
// give away one that was not recognised.
func (j *Job) route() string {
	_, rest, _ := strings.Cut(j.destination().RequestTemplate.URI, "://")
	path := ""
	if start := strings.IndexAny(rest, "/?"); start >= 0 {
		path = strings.TrimPrefix(j.Config.Redact(rest[start:]), "/")
	}
	sum := schemas.Sum([]byte(path))
	return hex.EncodeToString(sum[:4])
}

func (s *session) adoptTarget() {
	if s.retargeted(s.state) == "" || s.Options.Resend == run.ResendAll || s.Options.MarkDelivered {
		s.state.Target, s.state.Route, s.state.Destination = s.destination().Target(), s.route(), s.Stream.Destination
	}
}
