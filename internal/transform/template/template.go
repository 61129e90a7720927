// Package template renders the parts of a request from Go templates, so that
// a value is always text in its place and never changes what surrounds it.
package template

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	gotemplate "text/template"
)

// Part is the part of a request that a template makes.
type Part uint8

// The parts of a request.
const (
	Method Part = iota
	URI
	Header
	Body
	BatchBody
)

func (p Part) String() string {
	return [...]string{"method", "uri", "header", "body", "batch_body"}[p]
}

// Template is a parsed template. It is safe for concurrent use.
type Template struct {
	part   Part
	format format
	// origin is the literal scheme and host of a URI.
	origin string
	// constant is the output of a template with no actions.
	constant   string
	isConstant bool
	// steps is the whole template if it only inserts fields, as most do. They
	// run several times faster than program does.
	steps   []step
	program *gotemplate.Template
}

// Check reports what is wrong with a template, as far as that can be told
// without a record or a content type. The error does not quote the template.
func Check(part Part, text string) error {
	_, err := Parse(part, text, "text/plain")
	return err
}

// Uses reports whether a template reads a top-level field, such as IsDeleted.
func Uses(text, field string) bool {
	_, used, _ := compile(Body, text)
	return slices.ContainsFunc(used, func(name string) bool { return strings.EqualFold(name, field) })
}

// Parse prepares a template. contentType says how values are escaped in a
// body; empty means JSON. Other parts ignore it.
func Parse(part Part, text, contentType string) (*Template, error) {
	if part != Body && part != BatchBody {
		text = strings.TrimSpace(text)
	}
	t, used, err := compile(part, text)
	if err != nil {
		return nil, err
	}
	for _, name := range used {
		if err := part.offers(name); err != nil {
			return nil, err
		}
	}
	t.format = formatOf(part, contentType)
	if part == URI {
		if t.origin, err = originOf(text); err != nil {
			return nil, err
		}
	}
	if !strings.Contains(text, "{{") {
		output, err := t.Append(nil, &Data{})
		if err != nil {
			return nil, err
		}
		t.constant, t.isConstant = string(output), true
	}
	return t, nil
}

// Constant returns the output of a template that has no actions.
func (t *Template) Constant() (output string, ok bool) { return t.constant, t.isConstant }

// Origin returns a URI's scheme and host, with any credentials written there.
func (t *Template) Origin() string { return t.origin }

// IsJSON reports whether the output is one JSON value.
func (t *Template) IsJSON() bool { return t.format.syntax == jsonValue }

// Render returns the template's output.
func (t *Template) Render(data *Data) (string, error) {
	if t.isConstant {
		return t.constant, nil
	}
	output, err := t.Append(make([]byte, 0, 128), data)
	return string(output), err
}

// Append appends the template's output, or nothing if it fails.
func (t *Template) Append(dst []byte, data *Data) ([]byte, error) {
	if t.isConstant {
		return append(dst, t.constant...), nil
	}
	out := &output{format: t.format, data: data, buf: dst, start: len(dst), originLength: len(t.origin)}
	err := t.execute(out)
	if err == nil {
		err = out.finish()
	}
	if err != nil {
		return dst, fmt.Errorf("%s: %w", t.part, err)
	}
	return out.buf, nil
}

func (t *Template) execute(out *output) error {
	if t.program != nil {
		err := t.program.Execute(out, out)
		// A function's own error says it all; around it is the rewritten call.
		if failed, ok := errors.AsType[gotemplate.ExecError](err); ok && errors.Unwrap(failed.Err) != nil {
			return errors.Unwrap(failed.Err)
		}
		return err
	}
	for _, s := range t.steps {
		if err := s.run(out); err != nil {
			return err
		}
	}
	return nil
}
