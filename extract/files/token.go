package files

import (
	"context"
	"fmt"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/files/internal/format"
)

// settling is how long after a file's time stamp another write might still
// leave that stamp as it is: stamps can be 2 s coarse, and a file server's
// clock can be behind ours.
const settling = 5 * time.Minute

// token stands for the content of some files. For those that have settled the
// listing is proof enough; for the others it holds a hash of their content.
type token struct {
	listing string
	// cutoff, in Unix seconds, is the time from which a file has not settled.
	cutoff int64
	files  []file
}

func newToken(o Options, request extract.Request, files []file, now time.Time) token {
	h := xxh3.New()
	fmt.Fprintf(h, "%q %q\n", []string{o.Format, o.Separator, o.Sheet, o.Encoding}, request.Key)
	// What is not set leaves the token as it was before those options existed.
	if further := o.format().Further(request.Named); further != "" {
		fmt.Fprintln(h, further)
	}
	for _, f := range files {
		fmt.Fprintf(h, "%q %d %q\n", f.name, f.size, f.version)
	}
	return token{listing: fmt.Sprintf("%x", h.Sum128().Bytes()), cutoff: now.Add(-settling).Unix(), files: files}
}

func (t token) needsContent(f file) bool {
	return !f.written.IsZero() && f.written.Unix() >= t.cutoff
}

// String needs the content hash of each file that needsContent.
func (t token) String() string {
	h, text := xxh3.New(), t.listing
	for _, f := range t.files {
		if t.needsContent(f) {
			fmt.Fprintln(h, f.content)
			text = fmt.Sprintf("%s %d %x", t.listing, t.cutoff, h.Sum128().Bytes())
		}
	}
	return text
}

// confirms reports whether the files are still those of an earlier token.
func (t token) confirms(ctx context.Context, earlier string, from store) (bool, error) {
	then := token{cutoff: t.cutoff, files: t.files}
	// A token of settled files has no cutoff.
	_, _ = fmt.Sscan(earlier, &then.listing, &then.cutoff)
	if then.listing != t.listing {
		return false, nil
	}
	for i, f := range t.files {
		if then.needsContent(f) || t.needsContent(f) {
			if err := visit(ctx, from, &t.files[i], true, func(format.File) error { return nil }); err != nil {
				return false, err
			}
		}
	}
	return then.String() == earlier, nil
}
