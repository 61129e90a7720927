package webhook

import (
	"bufio"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

const (
	// maxCodings and maxZstdWindow bound the memory that an answer can call for.
	maxCodings    = 3
	maxZstdWindow = 8 << 20 // the most that HTTP allows
)

// readDecoded returns the first bytes of an answer's body, up to limit. The
// transport decodes an answer only if Accept-Encoding was its own doing, and
// not if a template set it or the server compresses unasked.
func readDecoded(response *http.Response, offered string, limit int) ([]byte, error) {
	var body io.Reader = response.Body
	codings := strings.FieldsFunc(strings.ToLower(strings.Join(response.Header.Values("Content-Encoding"), ",")), func(r rune) bool { return r == ',' || r == ' ' })
	if len(codings) > maxCodings {
		return nil, fmt.Errorf("it is encoded %d times over", len(codings))
	}
	for _, coding := range slices.Backward(codings) {
		buffered := bufio.NewReader(body)
		if _, err := buffered.Peek(1); errors.Is(err, io.EOF) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		decoder, err := decode(coding, buffered, offered)
		if err != nil {
			return nil, fmt.Errorf("its Content-Encoding is %.20q: %w", coding, err)
		}
		defer decoder.Close()
		body = decoder
	}
	return io.ReadAll(io.LimitReader(body, int64(limit)))
}

func decode(coding string, body io.Reader, offered string) (io.ReadCloser, error) {
	switch coding {
	case "gzip", "x-gzip":
		return gzip.NewReader(body)
	case "deflate":
		return zlib.NewReader(body)
	case "br":
		return io.NopCloser(brotli.NewReader(body)), nil
	case "zstd":
		decoder, err := zstd.NewReader(body, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	if coding != "identity" && (strings.Contains(strings.ToLower(offered), coding) || strings.Contains(offered, "*")) {
		return nil, errors.New("offer only gzip, deflate, br or zstd in Accept-Encoding")
	}
	return io.NopCloser(body), nil // Some servers name a character set here.
}
