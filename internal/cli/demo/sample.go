// Package demo shows the real pipeline at work on a sample of made-up data,
// with a receiver of its own on loopback.
package demo

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// sheet is a CSV file whose first column is the key.
type sheet struct {
	name    string
	columns []string
	rows    [][]string
}

// The places of the cells that the demo edits.
const (
	emailCell  = 2
	planCell   = 3
	statusCell = 3
)

var (
	plans    = []string{"free", "team", "business"}
	statuses = []string{"placed", "packed", "shipped", "delivered"}
	places   = []string{"Harbour", "Juniper", "Nordlys", "Señal", "Kestrel", "Tamarind", "Basalt", "Meridian", "Larkspur", "Østvik", "Copper", "Willow"}
	trades   = []string{"Bakery", "Cycles", "Print", "Freight", "Ceramics", "Optics", "Books", "Timber", "Coffee", "Textiles", "Marine"}
)

func customers(n int) *sheet {
	s := &sheet{name: "customers.csv", columns: []string{"id", "name", "email", "plan"}}
	for i := range n {
		trade := trades[i%len(trades)]
		s.rows = append(s.rows, []string{strconv.Itoa(i + 1), places[i%len(places)] + " " + trade, email(i), plans[i%len(plans)]})
	}
	return s
}

func email(row int) string {
	return fmt.Sprintf("office@%s%d.example", strings.ToLower(trades[row%len(trades)]), row+1)
}

// save replaces the file at once, so that no extract reads half of it.
func (s *sheet) save(dir string) error {
	var text bytes.Buffer
	if err := csv.NewWriter(&text).WriteAll(append([][]string{s.columns}, s.rows...)); err != nil {
		return err
	}
	path := filepath.Join(dir, s.name)
	if err := os.WriteFile(path+".new", text.Bytes(), 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// equals reports whether records, by ID, are the sheet's rows and no others.
func (s *sheet) equals(records map[string]map[string]string) bool {
	want := map[string]map[string]string{}
	for _, row := range s.rows {
		want[row[0]] = map[string]string{}
		for i, column := range s.columns {
			want[row[0]][column] = row[i]
		}
	}
	return maps.EqualFunc(want, records, maps.Equal)
}
