package webhook

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/waybill/waybill/destinations"
	"github.com/waybill/waybill/internal/outbound/httpclient"
	"github.com/waybill/waybill/internal/transform/template"
)

const jsonType = "application/json"

// requestTemplate is a parsed Template.
type requestTemplate struct {
	method, uri *template.Template
	headers     []headerTemplate
	body        *template.Template // nil for the record as it is
	contentType string
	// url is uri parsed, if it is constant.
	url *url.URL
}

type headerTemplate struct {
	name  string
	value *template.Template
}

func (d *destination) parseTemplates() (err error) {
	o := d.options
	if d.request, err = parseRequest(o.Request, o.BatchBody != ""); err != nil {
		return fmt.Errorf("request_template: %w", err)
	}
	if o.BatchBody != "" {
		if d.batchBody, err = template.Parse(template.BatchBody, o.BatchBody, d.request.contentType); err != nil {
			return err
		}
	}
	if o.Delete != nil {
		if d.delete, err = parseRequest(inherit(*o.Delete, o.Request), false); err != nil {
			return fmt.Errorf("delete_template: %w", err)
		}
	}
	return nil
}

// inherit completes a delete template. Headers hold credentials, so they are
// not passed on to another host.
func inherit(t, request Template) Template {
	t.Method = cmp.Or(t.Method, http.MethodDelete)
	t.URI = cmp.Or(t.URI, request.URI)
	headers := map[string]string{}
	if strings.EqualFold(originOf(t.URI), originOf(request.URI)) {
		for name, value := range request.Headers {
			headers[http.CanonicalHeaderKey(name)] = value
		}
		if t.Body == "" {
			delete(headers, "Content-Type")
		}
	}
	for name, value := range t.Headers {
		headers[http.CanonicalHeaderKey(name)] = value
	}
	t.Headers = headers
	return t
}

func originOf(uri string) string {
	parsed, err := template.Parse(template.URI, uri, "")
	if err != nil {
		return ""
	}
	return parsed.Origin()
}

func parseRequest(t Template, hasBatchBody bool) (_ *requestTemplate, err error) {
	r := &requestTemplate{contentType: jsonType}
	if r.method, err = template.Parse(template.Method, cmp.Or(t.Method, http.MethodPost), ""); err != nil {
		return nil, err
	}
	if r.uri, err = template.Parse(template.URI, t.URI, ""); err != nil {
		return nil, err
	}
	if uri, ok := r.uri.Constant(); ok {
		if r.url, err = parseURL(uri); err != nil {
			return nil, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(t.Headers)) {
		if err := r.addHeader(name, t.Headers[name]); err != nil {
			return nil, fmt.Errorf("header %q: %w", name, err)
		}
	}
	bodyType := r.contentType
	if hasBatchBody {
		bodyType = jsonType // The header describes batch_body.
	}
	if t.Body != "" {
		r.body, err = template.Parse(template.Body, t.Body, bodyType)
	}
	return r, err
}

func (r *requestTemplate) addHeader(name, text string) error {
	if !httpguts.ValidHeaderFieldName(name) {
		return errors.New("this is not a valid name; use letters, digits and hyphens")
	}
	value, err := template.Parse(template.Header, text, "")
	if err != nil {
		return err
	}
	switch name = http.CanonicalHeaderKey(name); name {
	case "Content-Type":
		var ok bool
		if r.contentType, ok = value.Constant(); !ok {
			return errors.New("it must be literal, since it decides how values are escaped")
		}
	case "Idempotency-Key":
		name = httpclient.IdempotencyKey
	}
	r.headers = append(r.headers, headerTemplate{name, value})
	return nil
}

// parseURL drops the parser's error, which quotes the URL.
func parseURL(uri string) (*url.URL, error) {
	parsed, err := url.Parse(uri)
	if err != nil {
		return nil, errors.New("uri: the result is not a valid URL")
	}
	return parsed, nil
}

// templateFor returns the template of a record that travels alone.
func (d *destination) templateFor(isDeleted bool) *requestTemplate {
	if isDeleted && d.delete != nil {
		return d.delete
	}
	return d.request
}

func (d *destination) Shape(dst []byte, origin destinations.Origin, record destinations.Record) ([]byte, error) {
	body := d.templateFor(record.IsDeleted).body
	if body == nil {
		return append(dst, record.Data...), nil
	}
	stable := template.Record(record) // A copy, so that the common case above does not allocate.
	stable.Version, origin.LoadID = 0, ""
	return body.Append(dst, &template.Data{Origin: template.Origin(origin), Record: &stable})
}

// shapeAll returns a batch's records with the body template applied to each.
func (d *destination) shapeAll(batch *destinations.Batch) ([]destinations.Record, error) {
	if d.request.body == nil {
		return batch.Records, nil
	}
	if !d.request.body.IsJSON() {
		return nil, errors.New("in a batch, body shapes each record as JSON; remove the Content-Type header, or write the request in batch_body")
	}
	records := slices.Clone(batch.Records)
	data := template.Data{Origin: template.Origin(batch.Origin)}
	var rendered []byte
	var shaped bytes.Buffer
	ends := make([]int, len(records))
	for i := range records {
		var err error
		data.Record = (*template.Record)(&records[i])
		if rendered, err = d.request.body.Append(rendered[:0], &data); err == nil {
			err = json.Compact(&shaped, rendered)
		}
		if err != nil {
			return nil, fmt.Errorf("record %q: %w", records[i].ID, err)
		}
		ends[i] = shaped.Len()
	}
	start := 0
	for i, end := range ends {
		records[i].Data, start = shaped.Bytes()[start:end:end], end
	}
	return records, nil
}
