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
	switch {
	case status == 0 && timedOut:
		return destinations.Broken, destinations.Timeout
	case status == 0:
		return destinations.Broken, destinations.Unreachable
	case slices.Contains(accept, status), wasGone(method, status):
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

// wasGone reports whether a delete found nothing to delete.
func wasGone(method string, status int) bool {
	return method == http.MethodDelete && (status == http.StatusNotFound || status == http.StatusGone)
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

const (
	// maxWait bounds the wait between two attempts.
	maxWait = 30 * time.Second
	// longestAsked keeps a wait from overflowing.
	longestAsked = 100 * 365 * 24 * time.Hour
)

// retryAfter returns the wait that an answer asks for, or false if it does not
// ask for another attempt. It also reads the forms that only stray from the standard.
func retryAfter(response *http.Response, now func() time.Time) (time.Duration, bool) {
	if status := response.StatusCode; status != 429 && status != 503 && status != 504 {
		return 0, false
	}
	header := response.Header.Get("Retry-After")
	first, _, _ := strings.Cut(header, ",") // A proxy may join two of the header.
	seconds, err := strconv.ParseFloat(first, 64)
	if strings.Trim(first, "0123456789.") == "" && (err == nil || errors.Is(err, strconv.ErrRange)) {
		if seconds >= 1e9 { // Nobody asks for 31 years; it is a Unix time.
			seconds = max(seconds-float64(now().Unix()), 0)
		}
		return time.Duration(min(seconds, longestAsked.Seconds()) * float64(time.Second)), true
	}
	for _, layout := range []string{http.TimeFormat, time.RFC850, time.ANSIC, time.RFC1123Z, "Mon, 02 Jan 2006 15:04:05 UTC", time.RFC3339} {
		if date, err := time.Parse(layout, header); err == nil {
			return min(max(date.Sub(now()), 0), longestAsked), true
		}
	}
	return 0, false
}
