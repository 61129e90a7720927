package google

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"time"

	"cloud.google.com/go/auth"
	"github.com/hashicorp/go-retryablehttp"

	"github.com/waybill/waybill/internal/outbound/cloudhttp"
)

// bearer adds a token to each request.
type bearer struct {
	tokens auth.TokenProvider
	next   http.RoundTripper
}

func (b bearer) RoundTrip(request *http.Request) (*http.Response, error) {
	token, err := b.tokens.Token(cloudhttp.NoDownload(request.Context()))
	if err != nil {
		if request.Body != nil {
			request.Body.Close()
		}
		return nil, err
	}
	request = request.Clone(request.Context())
	request.Header.Set("Authorization", "Bearer "+token.Value)
	return b.next.RoundTrip(request)
}

// retrying makes up to four attempts at a request, which Google asks of its
// clients and the generated ones leave to their caller.
func retrying(next http.RoundTripper) *http.Client {
	return &http.Client{Transport: &retryablehttp.RoundTripper{Client: &retryablehttp.Client{
		HTTPClient:   &http.Client{Transport: next},
		RetryMax:     3,
		RetryWaitMin: 250 * time.Millisecond,
		RetryWaitMax: 2 * time.Second,
		Backoff: func(least, most time.Duration, attempt int, _ *http.Response) time.Duration {
			return retryablehttp.DefaultBackoff(least, most, attempt, nil) // Retry-After is not capped.
		},
		CheckRetry:   isPassing,
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
	}}}
}

func isPassing(ctx context.Context, response *http.Response, err error) (bool, error) {
	if ctx.Err() != nil {
		return false, ctx.Err()
	}
	if refusal, ok := errors.AsType[*auth.Error](err); ok {
		return refusal.Temporary(), nil
	}
	if err != nil {
		broken, ok := errors.AsType[*net.OpError](err)
		return ok && broken.Op != "dial" || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF), nil
	}
	status := response.StatusCode
	return status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status >= 500 && status != http.StatusNotImplemented, nil
}
