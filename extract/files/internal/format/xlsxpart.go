package format

import (
	"context"
	"encoding/xml"
	"errors"
	"io"
	"regexp"
	"strconv"
	"unicode/utf16"
)

// xmlPart yields XML tokens of bounded size and depth.
type xmlPart struct {
	ctx     context.Context
	from    io.Reader
	decoder *xml.Decoder
	depth   int
	pending int // bytes read for the current token
}

func (p *xmlPart) Read(b []byte) (int, error) {
	if err := p.ctx.Err(); err != nil {
		return 0, err
	}
	// A cell holds at most 32,767 characters.
	if p.pending > 1<<20 {
		return 0, errors.New("a value is longer than 1 MiB")
	}
	n, err := p.from.Read(b)
	p.pending += n
	return n, err
}

// next returns no token and no error at the proper end of the part.
func (p *xmlPart) next() (xml.Token, error) {
	p.pending = 0
	token, err := p.decoder.RawToken()
	switch token.(type) {
	case xml.StartElement:
		if p.depth++; p.depth > maxXMLDepth {
			err = errors.New("its XML nests too deeply")
		}
	case xml.EndElement:
		if p.depth--; p.depth < 0 {
			err = errors.New("its XML closes more than it opens")
		}
	}
	switch {
	case errors.Is(err, io.EOF) && p.depth == 0:
		return nil, nil
	case err != nil:
		return nil, damaged(err)
	}
	return token, nil
}

// escaped is how xlsx writes characters that XML cannot hold.
var escaped = regexp.MustCompile(`(_x[0-9A-Fa-f]{4}_)+`)

// appendText reads to the end of the current element, and appends the
// text of its runs, but not their phonetic guides.
func (p *xmlPart) appendText(dst []byte) ([]byte, error) {
	start, wanted, phonetic := len(dst), false, false
	for depth := p.depth; p.depth >= depth; {
		token, err := p.next()
		if err != nil {
			return dst, err
		}
		switch t := token.(type) {
		case xml.StartElement:
			wanted, phonetic = t.Name.Local == "t", phonetic || t.Name.Local == "rPh"
		case xml.EndElement:
			wanted, phonetic = false, phonetic && t.Name.Local != "rPh"
		case xml.CharData:
			if wanted && !phonetic {
				dst = append(dst, t...)
			}
		}
		if len(dst)-start > maxRowBytes {
			return dst, errRowTooLong
		}
	}
	return unescape(dst, start), nil
}

// unescape rewrites text[start:] in place.
func unescape(text []byte, start int) []byte {
	if !escaped.Match(text[start:]) {
		return text
	}
	return append(text[:start], escaped.ReplaceAllFunc(text[start:], func(run []byte) []byte {
		var units []uint16
		for ; len(run) > 0; run = run[len("_x0000_"):] {
			unit, _ := strconv.ParseUint(string(run[2:6]), 16, 16)
			units = append(units, uint16(unit))
		}
		return []byte(string(utf16.Decode(units)))
	})...)
}

func attribute(e xml.StartElement, name string) string {
	for _, a := range e.Attr {
		if a.Name.Local == name {
			return a.Value
		}
	}
	return ""
}
