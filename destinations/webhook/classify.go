package webhook

import (
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/waybill/waybill/destinations"
)

// classify says what the last status means. Status 0 is no answer at all.
func classify(method string, status int, timedOut bool, accept, reject []int) (destinations.Outcome, destinations.Code) {
	isGone := status == http.StatusNotFound || status == http.StatusGone
	switch {
	case status == 0 && timedOut:
		return destinations.Broken, destinations.Timeout
	case status == 0:
		return destinations.Broken, destinations.Unreachable
	case slices.Contains(accept, status), isGone && method == http.MethodDelete:
		return destinations.Accepted, ""
	}
	outcome, code := usualMeaning(status)
	if slices.Contains(reject, status) {
		if code == "" {
			code = destinations.ClientError
		}
		return destinations.Rejected, code
	}
	return outcome, code
}

func usualMeaning(status int) (destinations.Outcome, destinations.Code) {
	switch status {
	case 400:
		return destinations.Rejected, destinations.BadRequest
	case 412:
		return destinations.Rejected, destinations.PreconditionFailed
	case 413:
		return destinations.Rejected, destinations.PayloadTooLarge
	case 422:
		return destinations.Rejected, destinations.Unprocessable
	case 401, 407:
		return destinations.Broken, destinations.Unauthorized
	case 403:
		return destinations.Broken, destinations.Forbidden
	case 404, 410:
		return destinations.Broken, destinations.NotFound
	case 405:
		return destinations.Broken, destinations.MethodNotAllowed
	case 429:
		return destinations.Throttled, destinations.RateLimited
	}
	switch status / 100 {
	case 2:
		return destinations.Accepted, ""
	case 3:
		return destinations.Broken, destinations.Redirected
	case 4:
		return destinations.Declined, destinations.ClientError
	default:
		return destinations.Broken, destinations.ServerError
	}
}

const maxWait = 30 * time.Second

// retryAfter returns the wait that an answer asks for, or false if it does not
// ask for another attempt.
func retryAfter(status int, header string, now time.Time) (time.Duration, bool) {
	if status != 429 && status != 503 && status != 504 {
		return 0, false
	}
	if strings.Trim(header, "0123456789") == "" {
		// Out of range, ParseUint returns its largest value.
		if seconds, err := strconv.ParseUint(header, 10, 16); err == nil || errors.Is(err, strconv.ErrRange) {
			return min(time.Duration(seconds)*time.Second, maxWait), true
		}
	}
	date, err := http.ParseTime(header)
	if err != nil {
		return 0, false
	}
	return min(max(date.Sub(now), 0), maxWait), true
}
