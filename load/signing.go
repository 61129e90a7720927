package load

import (
	"fmt"
	"runtime"
	"time"

	"github.com/waybill/waybill/internal/outbound/signing"
)

// watchSigning returns a function that gives a notice if RSA signatures have
// bound the destination since, and otherwise nothing.
func (j *Job) watchSigning() func() string {
	meter, ok := j.Destination.(signing.Metered)
	if !ok {
		return func() string { return "" }
	}
	started, before := j.Clock.Now(), meter.TimeOnRSA()
	return func() string {
		signers := min(j.destination().MaxConcurrency, runtime.GOMAXPROCS(0))
		spent, took := (meter.TimeOnRSA()-before)/time.Duration(signers), j.Clock.Since(started)
		if took < time.Second || spent < took/3 {
			return ""
		}
		return fmt.Sprintf("signing with RSA took %d%% of this load's time; give destination %q a secret, and requests are signed with HMAC, which is far faster. Its receiver must then check that signature instead",
			min(100*spent/took, 100), j.Stream.Destination)
	}
}
