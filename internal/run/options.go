package run

import "slices"

// ExtractOptions are what may be asked of one extract.
type ExtractOptions struct {
	Full         bool  `json:"full,omitempty" doc:"Read every row, whatever the cursor or the checksums say"`
	AllowDeletes bool  `json:"allow_deletes,omitempty" doc:"Go past max_deletes this once"`
	Rekey        bool  `json:"rekey,omitempty" doc:"Accept a changed primary key"`
	Load         *bool `json:"load,omitempty" doc:"Whether loads follow; true by default"`
}

// Loads reports whether loads are to follow the extract.
func (o ExtractOptions) Loads() bool { return o.Load == nil || *o.Load }

// Merge returns options that serve both requests.
func (o ExtractOptions) Merge(other ExtractOptions) ExtractOptions {
	return ExtractOptions{
		Full:         o.Full || other.Full,
		AllowDeletes: o.AllowDeletes || other.AllowDeletes,
		Rekey:        o.Rekey || other.Rekey,
		Load:         new(o.Loads() || other.Loads()),
	}
}

// Resend names settled records to send again.
type Resend string

// The sets of records that can be sent again.
const (
	ResendRejected Resend = "rejected"
	ResendAll      Resend = "all"
)

// LoadOptions are what may be asked of one load.
type LoadOptions struct {
	RecordIDs     []string `json:"record_ids,omitempty" maxItems:"10000" doc:"Send these again"`
	Resend        Resend   `json:"resend,omitempty" enum:"rejected,all"`
	MarkDelivered bool     `json:"mark_delivered,omitempty" doc:"Send nothing: the destination already has every record"`
	AllowDeletes  bool     `json:"allow_deletes,omitempty" doc:"Let more than max_deletes leave the filter, or go with a former dataset, this once"`
}

// Resends reports whether any record is to be sent again.
func (o LoadOptions) Resends() bool { return o.Resend != "" || len(o.RecordIDs) > 0 }

// Merge returns options that serve both requests, which must agree on
// MarkDelivered.
func (o LoadOptions) Merge(other LoadOptions) LoadOptions {
	o.RecordIDs = slices.Compact(slices.Sorted(slices.Values(slices.Concat(o.RecordIDs, other.RecordIDs))))
	o.AllowDeletes = o.AllowDeletes || other.AllowDeletes
	if o.Resend == "" || other.Resend == ResendAll {
		o.Resend = other.Resend
	}
	return o
}
