package webhook

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/waybill/waybill/internal/outbound/httpclient"
)

const (
	// maxMessage is how much of an answer is kept, in bytes.
	maxMessage = 4 << 10
	// minSecret is the shortest query or header value that is taken for a secret.
	minSecret = 8
	masked    = "[secret]"
)

// describe words a network failure.
func describe(err error, host string, timeout time.Duration) string {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	switch {
	case isTimeout(err):
		return fmt.Sprintf("%s did not answer within %s", host, timeout)
	case errors.Is(err, io.EOF):
		return host + " closed the connection without answering"
	}
	return fmt.Sprintf("%s: %v", host, err)
}

// message makes text fit to be stored and shown. Error pages often quote the
// request, whose URL and headers may hold secrets.
func (e *exchange) message(text string) string {
	if text == "" {
		return ""
	}
	for _, secret := range e.secrets() {
		text = strings.ReplaceAll(text, secret, masked)
	}
	if text = httpclient.MaskPath(text, e.url, masked); len(text) > maxMessage {
		text = text[:maxMessage]
	}
	return strings.ReplaceAll(strings.ToValidUTF8(text, "?"), "\x00", "?")
}

// secrets lists the parts of the request to mask, longest first.
func (e *exchange) secrets() []string {
	secrets := append([]string{e.url.RawQuery}, e.grants...)
	if password, ok := e.url.User.Password(); ok {
		secrets = append(secrets, password)
	}
	values := []string{e.token}
	if user := e.url.User; user != nil {
		password, _ := user.Password()
		values = append(values, user.Username(), base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if e.options.OAuth2 != nil {
		values = append(values, e.options.OAuth2.ClientSecret)
	}
	for _, parameter := range e.url.Query() {
		values = append(values, parameter...)
	}
	for _, t := range []*requestTemplate{e.destination.request, e.delete} {
		if t == nil {
			continue
		}
		for _, header := range t.headers {
			if header.name != "Content-Type" && header.name != "Accept" && header.name != "Host" {
				values = append(values, e.header[header.name]...)
			}
		}
	}
	for _, value := range values {
		// The last word of "Bearer abc" is quoted alone as often as with the first.
		if word := value[strings.LastIndexByte(value, ' ')+1:]; len(word) >= minSecret {
			secrets = append(secrets, word)
		} else if len(value) >= minSecret {
			secrets = append(secrets, value)
		}
	}
	secrets = slices.DeleteFunc(secrets, func(secret string) bool { return len(secret) < 2 })
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	return secrets
}
