package console

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/waybill/waybill/internal/server/access"
	"github.com/waybill/waybill/internal/server/desk"
)

const sessionLife = 12 * time.Hour

// signer makes and checks sessions. A session is "expiry.nonce.signature" and
// is stored nowhere, so any node with the same state and API key accepts it.
type signer struct {
	key    []byte
	apiKey string
}

func (c *console) signer() (signer, error) {
	key, err := c.api.Keys.Derive("console")
	return signer{key, c.api.APIKey()}, err
}

func (s signer) sum(parts ...string) string {
	mac := hmac.New(sha256.New, s.key)
	mac.Write([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(mac.Sum(nil))
}

// cookieName differs between installations, because browsers share a host's
// cookies among its ports.
func (s signer) cookieName() string { return "waybill_" + s.sum("cookie")[:8] }

func (s signer) session(expiry, nonce string) string {
	return expiry + "." + nonce + "." + s.sum("session", expiry, nonce, s.apiKey)
}

func (s signer) accepts(session string, now time.Time) bool {
	expiry, rest, _ := strings.Cut(session, ".")
	nonce, _, _ := strings.Cut(rest, ".")
	seconds, err := strconv.ParseInt(expiry, 10, 64)
	return err == nil && now.Unix() < seconds && hmac.Equal([]byte(session), []byte(s.session(expiry, nonce)))
}

func (s signer) setCookie(w http.ResponseWriter, r *http.Request, value string, maxAge int) {
	// A proxy may not say that it ended TLS, but a browser's POST names its origin.
	secure := r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https://") || strings.HasPrefix(r.Header.Get("X-Forwarded-Proto"), "https")
	http.SetCookie(w, &http.Cookie{
		Name: s.cookieName(), Value: value, Path: Root, MaxAge: maxAge,
		HttpOnly: true, Secure: secure, SameSite: http.SameSiteLaxMode, // Lax lets a link in an alert open its page.
	})
}

// visitor is someone who is signed in.
type visitor struct {
	signer
	// token must come with each of the session's forms.
	token string
	// desk is all that they read and do.
	desk desk.Desk
}

// signedIn sends strangers to sign in, and checks the token of a POST.
func (c *console) signedIn(next func(http.ResponseWriter, *http.Request, visitor)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s, err := c.signer()
		if err != nil {
			c.fail(w, r, "", err)
			return
		}
		cookie, err := r.Cookie(s.cookieName())
		if err != nil || !s.accepts(cookie.Value, c.clock.Now()) {
			signIn := Root + "sign-in"
			if r.Method == http.MethodPost {
				signIn = link(signIn, "next", pageOf(r), "dropped", "1")
			} else if r.URL.RequestURI() != Root {
				signIn = link(signIn, "next", r.URL.RequestURI())
			}
			http.Redirect(w, r, signIn, http.StatusSeeOther)
			return
		}
		r = r.WithContext(access.With(r.Context(), access.ServerKey))
		v := visitor{s, s.sum("form", cookie.Value), c.api.Desk(r.Context()).For(strings.TrimSpace(r.URL.Query().Get("provider")))}
		if r.Method == http.MethodPost && !hmac.Equal([]byte(r.PostFormValue("token")), []byte(v.token)) {
			c.refuse(w, r, v.token, http.StatusForbidden, "nothing was done, because this page is from another session; go back and try again")
			return
		}
		next(w, r, v)
	})
}

type signInView struct {
	Next    string
	Refused bool
	// Dropped is true if a button was pressed after the session had ended.
	Dropped bool
}

func (c *console) signInPage(w http.ResponseWriter, r *http.Request) {
	c.render(w, http.StatusOK, page{Template: "sign-in", Title: "Sign in", View: signInView{Next: ownPage(r.FormValue("next")), Dropped: r.FormValue("dropped") != ""}})
}

func (c *console) signIn(w http.ResponseWriter, r *http.Request) {
	// The signer comes first, so that a key that changes meanwhile cannot buy a
	// session under its successor.
	s, err := c.signer()
	if err != nil {
		c.fail(w, r, "", err)
		return
	}
	next, key := ownPage(r.PostFormValue("next")), r.PostFormValue("key")
	if !hmac.Equal([]byte(key), []byte(s.apiKey)) && !hmac.Equal([]byte(strings.TrimSpace(key)), []byte(s.apiKey)) {
		c.render(w, http.StatusForbidden, page{Template: "sign-in", Title: "Sign in", View: signInView{Next: next, Refused: true}})
		return
	}
	expiry := strconv.FormatInt(c.clock.Now().Add(sessionLife).Unix(), 10)
	s.setCookie(w, r, s.session(expiry, rand.Text()), int(sessionLife.Seconds()))
	http.Redirect(w, r, next, http.StatusSeeOther)
}

// signOut needs no token, so that it works from a page of an earlier session.
// Other sites' forms never get here.
func (c *console) signOut(w http.ResponseWriter, r *http.Request) {
	s, err := c.signer()
	if err != nil {
		c.fail(w, r, "", err)
		return
	}
	s.setCookie(w, r, "", -1)
	http.Redirect(w, r, Root+"sign-in", http.StatusSeeOther)
}

// ownPage returns an address if it is one of the console's, or else Root.
func ownPage(address string) string {
	u, err := url.Parse(address)
	if err != nil || !strings.HasPrefix(address, Root) || !strings.HasPrefix(path.Clean(u.Path)+"/", Root) {
		return Root
	}
	return u.RequestURI()
}
