package schemas

import (
	"bytes"
	"encoding/json"
	"iter"
)

// Fields yields the name and the JSON value of each member of a canonical
// object, without decoding the values. Both may share memory with the object.
func Fields(object []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for at := 1; at < len(object)-1; {
			colon := endOfString(object, at)
			end := endOfValue(object, colon+1)
			if !yield(Text(object[at:colon]), object[colon+1:end]) {
				return
			}
			at = end + 1
		}
	}
}

// Text returns the content of a JSON string, and any other valid JSON value
// as it is written. The result may share memory with the value.
func Text(value []byte) []byte {
	if len(value) < 2 || value[0] != '"' {
		return value
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1]
	}
	var content string
	if json.Unmarshal(value, &content) != nil {
		return value
	}
	return []byte(content)
}

// endOfString returns the index after the string that opens at data[at].
func endOfString(data []byte, at int) int {
	for at++; at < len(data); at++ {
		switch data[at] {
		case '"':
			return at + 1
		case '\\':
			at++
		}
	}
	return len(data)
}

// endOfValue returns the index after the value that starts at data[at].
func endOfValue(data []byte, at int) int {
	for depth := 0; at < len(data); {
		switch data[at] {
		case '"':
			at = endOfString(data, at)
			continue
		case '{', '[':
			depth++
		case '}', ']':
			if depth == 0 {
				return at
			}
			depth--
		case ',', ' ', '\t', '\r', '\n':
			if depth == 0 {
				return at
			}
		}
		at++
	}
	return len(data)
}
