package extract

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/waybill/waybill/internal/run"
	"github.com/waybill/waybill/internal/transform/mapping"
	"github.com/waybill/waybill/internal/transform/names"
	"github.com/waybill/waybill/schemas"
)

// renames refuses a file in which a column that a stream reads seems to have
// another name. Older files keep the column in the dataset, so no load would
// miss it, and the newer rows would send null in its place.
type renames struct {
	job  *Job
	uses []*use
	// possible is true once a file lacks a column of the one before.
	possible bool
}

// use is a column that one mapping or filter reads.
type use struct {
	stream, column string
	// Beside are the columns of that mapping, and all those of its stream.
	beside, all []string
	// last is the latest file that had it, under this name.
	last *shape
	name string
}

func newRenames(j *Job) renames {
	r := renames{job: j}
	for _, stream := range j.Config.StreamsOf(j.Dataset.Name) {
		mapper, err := mapping.New(mapping.Spec{Mappings: stream.Mappings, Filter: stream.Filter})
		if err != nil {
			continue // The config's check reports it.
		}
		reads := mapper.Reads()
		all := slices.Concat(reads...)
		for _, columns := range reads {
			for _, column := range columns {
				r.uses = append(r.uses, &use{stream: stream.Name, column: column, beside: columns, all: all})
			}
		}
	}
	return r
}

func (r *renames) check(s, previous *shape, seen map[string]bool) error {
	if previous != nil && slices.ContainsFunc(previous.columns, func(name string) bool { return s.within[name] == 0 }) {
		r.possible = true
	}
	for _, u := range r.uses {
		if i := names.Index(s.columns, u.column); i >= 0 {
			u.last, u.name = s, s.columns[i]
			continue
		}
		if u.last == nil {
			continue
		}
		if now := r.successor(u, s, u.last == previous, seen); now != "" {
			return run.Errorf(run.BlameSource, run.CodeUnknownColumn,
				"%s: stream %q reads the column %q, which %s has and %s lacks; did you mean %q? Nothing was changed. "+
					"Mend the file, or read both with {expr: '%s ?? %s'}. If %[6]q is another column, give it a type under the dataset's columns",
				r.job.Config.At("streams", u.stream), u.stream, u.column, u.last.file, s.file, now, inExpr(u.column), inExpr(now))
		}
	}
	return nil
}

func inExpr(column string) string {
	return strings.ReplaceAll(fmt.Sprintf("$env[%q]", column), "'", "''")
}

// successor returns what a column seems to be called in a file that lacks it, or "".
func (r *renames) successor(u *use, s *shape, justGone bool, seen map[string]bool) string {
	if slices.ContainsFunc(u.beside, func(name string) bool {
		return names.Index(s.columns, name) >= 0 && names.Index(u.last.columns, name) < 0
	}) {
		return "" // The mapping reads a new column too, as in: email ?? contact
	}
	// A column that the config knows has a meaning of its own.
	known := slices.Concat(u.all, r.job.Dataset.PrimaryKey, slices.Collect(maps.Keys(r.job.Dataset.Columns)))
	isKnown := func(name string) bool { return names.Index(known, name) >= 0 }
	letters := names.Letters(u.name)
	if i := slices.IndexFunc(s.columns, func(name string) bool { return names.Letters(name) == letters && !isKnown(name) }); i >= 0 {
		return s.columns[i]
	}
	fresh := slices.DeleteFunc(s.beyond(u.last), isKnown)
	if s.objects {
		// JSON leaves out what a row lacks, so fields come and go by chance.
		fresh = slices.DeleteFunc(fresh, func(name string) bool { return seen[name] })
		if !u.last.always(u.name) {
			return ""
		}
	}
	if near := names.Nearest(fresh, u.name); near != "" || !justGone || len(fresh) == 0 || s.objects && min(s.rows, u.last.rows) < 2 {
		return near
	}
	if i := slices.Index(u.last.columns, u.name); i < len(s.columns) && slices.Contains(fresh, s.columns[i]) {
		return s.columns[i]
	}
	return fresh[0]
}

// sealMark ends a source's own token.
const sealMark = "\nreads "

func (r *renames) seal() string {
	var reads []byte
	for _, u := range r.uses {
		reads = fmt.Appendf(reads, "%q %q", u.stream, u.beside)
	}
	return fmt.Sprintf("%s%x", sealMark, schemas.Sum(reads))
}

// sealed ties the token of files whose columns differ to what the streams read,
// so that they are checked again for a new mapping.
func (r *renames) sealed(token string) string {
	if token == "" || !r.possible {
		return token
	}
	return token + r.seal()
}

// opened returns the source's own token, or "" if the files must be checked again.
func (r *renames) opened(token string) string {
	own, holds := strings.CutSuffix(token, r.seal())
	if r.possible = holds; strings.Contains(own, sealMark) {
		return ""
	}
	return own
}
