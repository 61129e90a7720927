package files_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/extract/files"
)

func Example() {
	folder, err := os.MkdirTemp("", "drop")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(folder)
	if err := os.WriteFile(filepath.Join(folder, "users.csv"), []byte("Users in March\n\nID;Zip\n1;00042\n"), 0o600); err != nil {
		log.Fatal(err)
	}

	source, err := files.New(files.Options{URL: folder, Glob: "*.csv"})
	if err != nil {
		log.Fatal(err)
	}
	description, err := source.Describe(context.Background(), extract.Request{Key: []string{"id"}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(description.Columns)
	// Output: [{ID string} {Zip string}]
}
