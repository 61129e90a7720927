package extract

import (
	"encoding/hex"
	"encoding/json"
	"maps"
	"net/url"
	"slices"

	"github.com/waybill/waybill/internal/store/lake"
	"github.com/waybill/waybill/internal/transform/mapping"
	"github.com/waybill/waybill/schemas"
)

// fullRequest asks for every row.
func (j *Job) fullRequest() Request {
	d := j.Dataset
	named := slices.AppendSeq([]string{d.CursorColumn(), d.IsDeletedColumn}, maps.Keys(d.Columns))
	named = append(named, d.Select...)
	for _, stream := range j.Config.StreamsOf(d.Name) {
		// One that does not compile is its own load's failure.
		if mapper, err := mapping.New(mapping.Spec{Mappings: stream.Mappings, Filter: stream.Filter}); err == nil {
			named = append(named, mapper.Uses()...)
		}
	}
	slices.Sort(named)
	return Request{Key: d.PrimaryKey, Select: j.selected(), Named: slices.DeleteFunc(slices.Compact(named), func(name string) bool { return name == "" })}
}

func (j *Job) request(last lake.Dataset, w window) Request {
	request := j.fullRequest()
	request.Since = w.since
	if !j.Options.Full && !j.Options.Rekey && last.Fingerprint == j.fingerprint() {
		request.Token = last.Token
	}
	return request
}

// fingerprint changes when a cursor or token from before says nothing of the
// rows that would be read now.
func (j *Job) fingerprint() string {
	d, source := j.Dataset, j.Config.Sources[j.Dataset.Source]
	facts := []any{
		source.Vendor, withoutPassword(string(source.URL)), d.Table, d.SQL, d.Glob, d.PrimaryKey, d.CursorColumn(), d.IsDeletedColumn,
		d.DetectDeletes, d.Columns, d.Files, d.Format, d.Separator, d.Sheet, d.Encoding, d.DateFormat, d.DecimalSeparator,
	}
	// Later keys count only where they are used, so that other datasets keep their cursors.
	if source.SSHTunnel != nil {
		facts = append(facts, "ssh_tunnel", source.SSHTunnel.URL)
	}
	if len(d.Select) > 0 {
		facts = append(facts, "select", slices.Sorted(slices.Values(d.Select)))
	}
	// These came together, and count together once one is set.
	if d.Header != nil || d.RowNames || d.Quote+d.Escape+d.RecordsPath != "" || d.NullValues != nil || d.PathColumns != nil || d.Currency != nil {
		facts = append(facts, "files", d.Header, d.RowNames, d.Quote, d.Escape, d.NullValues, d.RecordsPath, d.PathColumns, d.Currency)
	}
	described, _ := json.Marshal(facts) // Strings, booleans and a map of strings always encode.
	sum := schemas.Sum(described)
	return hex.EncodeToString(sum[:])
}

// withoutPassword keeps the user and the query, which can decide what a table's
// name means, and lets a password be rotated without a full read.
func withoutPassword(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return address
	}
	return parsed.Redacted()
}
