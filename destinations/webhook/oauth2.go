package webhook

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/waybill/waybill/destinations"
)

// tokenSource shares one token among a destination's requests. Unlike the
// library's own, it can drop a token that was refused, and heeds a context.
type tokenSource struct {
	config  clientcredentials.Config
	client  *http.Client
	current atomic.Pointer[oauth2.Token]
	// fetching is a lock that can be waited for under a context.
	fetching chan struct{}
}

func newTokenSource(o OAuth2, client *http.Client) *tokenSource {
	params := url.Values{}
	for name, value := range o.Params {
		params.Set(name, value)
	}
	return &tokenSource{
		config:   clientcredentials.Config{TokenURL: o.TokenURL, ClientID: o.ClientID, ClientSecret: o.ClientSecret, Scopes: o.Scopes, EndpointParams: params},
		client:   client,
		fetching: make(chan struct{}, 1),
	}
}

// get returns the value of an Authorization header, or a *tokenError.
func (s *tokenSource) get(ctx context.Context, timeout time.Duration) (string, error) {
	if token := s.current.Load(); token.Valid() {
		return authorization(token), nil
	}
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, oauth2.HTTPClient, s.client), timeout)
	defer cancel()
	select {
	case s.fetching <- struct{}{}:
		defer func() { <-s.fetching }()
	case <-ctx.Done():
		return "", &tokenError{ctx.Err(), timeout}
	}
	if token := s.current.Load(); token.Valid() {
		return authorization(token), nil
	}
	token, err := s.config.Token(ctx)
	if err != nil {
		return "", &tokenError{err, timeout}
	}
	s.current.Store(token)
	return authorization(token), nil
}

// expire drops a refused token, unless another request has already replaced it.
func (s *tokenSource) expire(refused string) {
	if token := s.current.Load(); token != nil && authorization(token) == refused {
		s.current.CompareAndSwap(token, nil)
	}
}

func authorization(token *oauth2.Token) string { return token.Type() + " " + token.AccessToken }

// tokenError is a failure to get a token. It says nothing of the records.
type tokenError struct {
	cause   error
	timeout time.Duration
}

// Error leaves out the answer's body, which may quote the credentials.
func (e *tokenError) Error() string {
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](e.cause); ok {
		return fmt.Sprintf("the OAuth2 token endpoint answered %d %q; check token_url, client_id, client_secret, scopes and audience",
			refusal.Response.StatusCode, refusal.ErrorCode)
	}
	return describe(e.cause, "the OAuth2 token endpoint", e.timeout)
}

func (e *tokenError) retryAfter(now func() time.Time) (wait time.Duration) {
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](e.cause); ok {
		wait, _ = retryAfter(refusal.Response, now)
	}
	return wait
}

func (e *tokenError) classify() (destinations.Outcome, destinations.Code) {
	refusal, ok := errors.AsType[*oauth2.RetrieveError](e.cause)
	if !ok {
		return classify(http.MethodPost, 0, isTimeout(e.cause), nil, nil)
	}
	if status := refusal.Response.StatusCode; status == http.StatusTooManyRequests || status >= 500 {
		return usualMeaning(status)
	}
	return destinations.Broken, destinations.Unauthorized
}
