package console

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"github.com/waybill/waybill/internal/testkit/rig"
	"github.com/waybill/waybill/internal/testkit/testserver"
)

// browser is a tab of real Chromium. Any error or warning in its console, such
// as a breach of the content security policy, fails the test.
type browser struct {
	t   *testing.T
	ctx context.Context
	url string
}

func openBrowser(t *testing.T) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(testserver.Program(t, "chromium")), chromedp.DisableGPU,
		chromedp.IgnoreCertErrors, // The test's own proxy signs its certificate itself.
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("hide-scrollbars", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.WindowSize(1280, 900), chromedp.StartTimeout(time.Minute))
	ctx, stop := context.WithTimeout(context.Background(), 8*time.Minute)
	ctx, release := chromedp.NewExecAllocator(ctx, options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	messages, done := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(done)
		for message, err := range messages {
			if err == nil && (message.IsException() || message.Type == chromedp.ConsoleError || message.Type == chromedp.ConsoleWarning) {
				t.Errorf("the browser's console: %s (%s)", message, message.URL)
			}
		}
	}()
	t.Cleanup(func() { closeTab(); release(); stop(); <-done })
	return &browser{t: t, ctx: ctx}
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

func (b *browser) open(path string) {
	b.t.Helper()
	b.do(chromedp.Navigate(b.url + path))
}

// leave waits for the page that some steps lead to.
func (b *browser) leave(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if _, err := chromedp.RunResponse(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

func (b *browser) press(selector string) {
	b.t.Helper()
	b.leave(b.click(selector))
}

// click fails at once if the element is missing, where chromedp.Click would wait.
func (b *browser) click(selector string) chromedp.Action[chromedp.Void] {
	b.t.Helper()
	middle := b.eval(fmt.Sprintf(`(element => {
		element?.scrollIntoView({block: "center"});
		const box = element?.getClientRects()[0];
		return box && (box.x + box.width / 2) + " " + (box.y + box.height / 2);
	})(document.querySelector(%q))`, selector))
	var x, y float64
	if _, err := fmt.Sscan(middle, &x, &y); err != nil {
		b.t.Fatalf("%s has no %s: %s", b.eval("location"), selector, b.text())
	}
	return chromedp.MouseClickXY(x, y)
}

func (b *browser) signIn() {
	b.t.Helper()
	b.leave(b.click("#key"), chromedp.KeyEvent(rig.APIKey+"\r"))
}

func (b *browser) eval(script string) string {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](fmt.Sprintf("String(%s)", script)))
	if err != nil {
		b.t.Fatal(err)
	}
	return result
}

func (b *browser) text() string {
	b.t.Helper()
	return strings.Join(strings.Fields(b.eval("document.body.innerText")), " ")
}

// shows checks the page as it is now.
func (b *browser) shows(phrases ...string) {
	b.t.Helper()
	text := b.text()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			b.t.Fatalf("%s lacks %q: %s", b.eval("location"), phrase, text)
		}
	}
}

// comesToShow waits for a live update, which it hastens as a return to the tab does.
func (b *browser) comesToShow(phrase string) {
	b.t.Helper()
	b.eval(`document.dispatchEvent(new Event("visibilitychange"))`)
	rig.Eventually(b.t, "the page shows "+phrase, func() bool { return strings.Contains(b.text(), phrase) })
}

func (b *browser) holds(condition string) {
	b.t.Helper()
	if got := b.eval(condition); got != "true" {
		b.t.Errorf("on %s, %s is %s", b.eval("location"), condition, got)
	}
}

// slash presses the key as a keyboard does. KeyEvent would type the character
// even though the page has taken the key.
func (b *browser) slash() {
	b.t.Helper()
	if _, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: "/", Text: "/"}); err != nil {
		b.t.Fatal(err)
	}
}
