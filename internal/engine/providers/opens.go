package providers

import (
	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/engine/setup"
	"github.com/waybill/waybill/internal/transform/mapping"
)

// checkOpens reports what only a source's adapter, or a stream's mapper, can find
// wrong. It does not connect, and still must run in no transaction: a key file
// says itself how many seconds it takes to open.
func checkOpens(s *setup.Setup, kind config.Kind, name string) (err error) {
	var source *setup.Source
	field := string(kind)
	switch kind {
	case config.SourceKind:
		source, field = s.Source(name), "source.url"
		_, err = source.Open(&config.Dataset{Table: "any", Glob: "*"})
	case config.DatasetKind:
		if source = s.Dataset(name).From; source.Problem == nil {
			_, err = source.Open(s.Dataset(name).Dataset)
		}
	case config.StreamKind:
		stream := s.Stream(name)
		source = stream.Of.From
		_, err = mapping.New(mapping.Spec{Mappings: stream.Mappings, Filter: stream.Filter, Untrusted: true})
	}
	if err == nil {
		return nil
	}
	return invalid(field, "%s", setup.Cleaner{Config: source.Config}.Text(err.Error()))
}
