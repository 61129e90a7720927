package extract_test

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/waybill/waybill/extract"
	"github.com/waybill/waybill/schemas"
)

// planets is a source. It may ignore Request.Since, and so is always read in full.
type planets []string

var columns = []schemas.Column{{Name: "id", Type: schemas.Integer}, {Name: "name", Type: schemas.String}}

func (planets) Describe(context.Context, extract.Request) (extract.Description, error) {
	return extract.Description{Columns: columns, Key: []string{"id"}}, nil
}

func (p planets) Read(_ context.Context, _ extract.Request, sink extract.Sink) (extract.Result, error) {
	if err := sink.Begin(extract.Part{Columns: columns}); err != nil {
		return extract.Result{}, err
	}
	var id, name []byte // The sink keeps neither, so they serve for every row.
	for i, planet := range p {
		id, name = strconv.AppendInt(id[:0], int64(i+1), 10), schemas.AppendString(name[:0], planet)
		if err := sink.Row(0, [][]byte{id, name}); err != nil {
			return extract.Result{}, err
		}
	}
	return extract.Result{}, nil
}

// printer is a sink, such as a source's own test would use.
type printer struct{}

func (printer) Clock(time.Time)               {}
func (printer) Begin(part extract.Part) error { _, err := fmt.Println(part.Columns); return err }
func (printer) Row(_ int, values [][]byte) error {
	_, err := fmt.Printf("%s\n", values)
	return err
}
func (printer) Object(int, []byte) error                  { return nil }
func (printer) Fail(_ int, _ [][]byte, cause error) error { return cause }

// A source turns its rows into JSON values, and nothing more.
func Example() {
	var source extract.Source = planets{"Mercury", "Venus"}
	if _, err := source.Read(context.Background(), extract.Request{Key: []string{"id"}}, printer{}); err != nil {
		fmt.Println(err)
	}
	// Output:
	// [{id integer} {name string}]
	// [1 "Mercury"]
	// [2 "Venus"]
}
