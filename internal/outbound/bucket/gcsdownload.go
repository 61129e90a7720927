package bucket

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"net/http"
	"strconv"
	"strings"

	"google.golang.org/api/storage/v1"
)

func (b gcsBucket) open(ctx context.Context, key string) (io.ReadCloser, error) {
	request := b.objects.Get(b.name, key).Context(ctx)
	response, err := request.Download()
	if err != nil {
		return nil, err
	}
	// Checksums and ranges are of the stored bytes, and an object stored with
	// Content-Encoding: gzip arrives unpacked.
	if response.Uncompressed || response.Header.Get("X-Goog-Stored-Content-Encoding") == "gzip" {
		return response.Body, nil
	}
	d := &gcsDownload{ReadCloser: response.Body, hash: crc32.New(crc32.MakeTable(crc32.Castagnoli))}
	for sum := range strings.SplitSeq(strings.Join(response.Header.Values("X-Goog-Hash"), ","), ",") {
		if checksum, ok := strings.CutPrefix(strings.TrimSpace(sum), "crc32c="); ok {
			d.checksum = checksum
		}
	}
	if generation, err := strconv.ParseInt(response.Header.Get("X-Goog-Generation"), 10, 64); err == nil {
		d.again = request.Generation(generation)
	}
	return d, nil
}

// gcsDownload goes on where it was cut, as Google's long downloads are, and
// fails at its end unless the content has the object's checksum.
type gcsDownload struct {
	io.ReadCloser
	// again asks for the same version, and is nil if the server named none.
	again         *storage.ObjectsGetCall
	read, resumed int64
	hash          hash.Hash
	checksum      string // in base64; empty if the server gave none
}

func (d *gcsDownload) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	d.hash.Write(p[:n])
	d.read += int64(n)
	switch {
	case err == io.EOF && d.checksum != "" && base64.StdEncoding.EncodeToString(d.hash.Sum(nil)) != d.checksum:
		return 0, errors.New("the download does not match the object's checksum")
	case err == nil || err == io.EOF || d.again == nil || d.read == d.resumed:
		return n, err
	}
	if d.resume() {
		return n, nil
	}
	return n, err
}

func (d *gcsDownload) resume() bool {
	d.resumed = d.read
	d.again.Header().Set("Range", fmt.Sprintf("bytes=%d-", d.read))
	response, err := d.again.Download()
	if err != nil {
		return false
	}
	if response.StatusCode != http.StatusPartialContent {
		response.Body.Close()
		return false
	}
	d.Close()
	d.ReadCloser = response.Body
	return true
}
