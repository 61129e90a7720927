package webhook

import (
	"context"
	"net/http"
	"sync"

	"github.com/waybill/waybill/destinations"
)

// buffers holds the bodies and files of batches between requests.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

func (d *destination) Send(ctx context.Context, batch *destinations.Batch) destinations.Answer {
	if !batch.Single {
		return d.sendBatch(ctx, batch)
	}
	r, err := d.recordRequest(batch)
	if err != nil {
		return unsendable(err)
	}
	e := &exchange{destination: d, request: r, hold: batch.Hold, wantsAcks: d.acks != nil && d.options.AcksForSingles}
	answer := e.run(ctx)
	if e.wantsAcks && answer.Outcome == destinations.Accepted && !wasGone(r.method, answer.Status) {
		return e.acknowledgedAlone(answer, batch.Records)
	}
	return answer
}

func (d *destination) sendBatch(ctx context.Context, batch *destinations.Batch) destinations.Answer {
	records, err := d.shapeAll(batch)
	if err != nil {
		return unsendable(err)
	}
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)

	var stored file
	if format, ok := fileFormats[d.options.Format]; ok {
		if *buffer, err = format.encode((*buffer)[:0], records, d.columnsOf(batch)); err != nil {
			return unsendable(err)
		}
		if stored, err = d.store(ctx, batch, format.contentType, *buffer); err != nil {
			return destinations.Answer{Code: destinations.Unreachable, Message: "store the batch's file: " + err.Error()}
		}
	}
	r, err := d.batchRequest((*buffer)[:0], batch, records, stored)
	if err != nil {
		return unsendable(err)
	}
	e := &exchange{destination: d, request: r, hold: batch.Hold, wantsAcks: true}
	answer := e.run(ctx)
	if *buffer = r.body; e.stillWriting() {
		*buffer = nil
	}
	if answer.Outcome == destinations.Accepted {
		return e.acknowledged(answer, records)
	}
	return answer
}

// providersStore is an ArtifactStore that keeps track of whose each file is.
type providersStore interface {
	PutFor(ctx context.Context, provider, name, contentType string, content []byte) (path, link string, err error)
}

func (d *destination) store(ctx context.Context, batch *destinations.Batch, contentType string, content []byte) (stored file, err error) {
	ctx, cancel := context.WithTimeout(ctx, max(d.options.Timeout, minStoreTimeout))
	defer cancel()
	name := batch.ID.String() + "." + d.options.Format
	if store, ok := d.options.Artifacts.(providersStore); ok {
		stored.path, stored.link, err = store.PutFor(ctx, batch.ProviderID, name, contentType, content)
	} else {
		stored.path, stored.link, err = d.options.Artifacts.Put(ctx, name, contentType, content)
	}
	return stored, err
}

func unsendable(err error) destinations.Answer {
	return destinations.Answer{Outcome: destinations.Unsendable, Code: destinations.MappingFailed, Message: err.Error()}
}

// Preview leaves out the signature and the OAuth2 token, and stores no file.
func (d *destination) Preview(batch *destinations.Batch) (destinations.Preview, error) {
	r, err := d.previewRequest(batch)
	if err != nil {
		return destinations.Preview{}, err
	}
	headers := make(map[string]string, len(r.header))
	for name, values := range r.header {
		headers[http.CanonicalHeaderKey(name)] = values[0]
	}
	return destinations.Preview{Method: r.method, URL: r.url.String(), Headers: headers, Body: string(r.body)}, nil
}

func (d *destination) previewRequest(batch *destinations.Batch) (request, error) {
	if batch.Single {
		return d.recordRequest(batch)
	}
	records, err := d.shapeAll(batch)
	if err != nil {
		return request{}, err
	}
	if format, ok := fileFormats[d.options.Format]; ok {
		if _, err := format.encode(nil, records, d.columnsOf(batch)); err != nil {
			return request{}, err
		}
	}
	return d.batchRequest(nil, batch, records, file{path: "(the file's path)", link: "(a link to the file)"})
}
