package standins

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
)

func TestPebbleReadsWhatItCompressedWithZstd(t *testing.T) {
	options := &pebble.Options{FS: vfs.NewMem()}
	options.ApplyCompressionSettings(func() pebble.DBCompressionSettings {
		return pebble.UniformDBCompressionSettings(sstable.ZstdCompression)
	})
	db, err := pebble.Open("", options)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	values := map[string][]byte{"even": bytes.Repeat([]byte("waybill "), 100_000), "noise": make([]byte, 300_000)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(values["noise"])
	for key, value := range values {
		if err := db.Set([]byte(key), value, pebble.NoSync); err != nil {
			t.Fatal(err)
		}
	}
	if err := db.Flush(); err != nil {
		t.Fatal(err)
	}
	if size := db.Metrics().Total().TablesSize; size < 300_000 || size > 310_000 {
		t.Errorf("the table takes %d bytes", size)
	}
	for key, want := range values {
		got, closer, err := db.Get([]byte(key))
		if err != nil || !bytes.Equal(got, want) {
			t.Fatalf("%s came back as %d bytes, %v", key, len(got), err)
		}
		closer.Close()
	}
}
