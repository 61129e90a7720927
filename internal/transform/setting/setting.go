// Package setting marks the failures that one of a dataset's keys would mend, so
// that code can ask a person about that key, or try it, without reading messages.
package setting

import (
	"errors"
	"fmt"
)

// Advice names a key of a dataset.
type Advice struct {
	Key string
	// Value is the one that the data suggests, or empty if only a person can know.
	Value string
}

// Errorf returns an error that carries the advice. Its text should name the key too.
func (a Advice) Errorf(format string, args ...any) error {
	return &advised{fmt.Errorf(format, args...), a}
}

// Errorf is [Advice.Errorf] for a key whose value only a person can know.
func Errorf(key, format string, args ...any) error {
	return Advice{Key: key}.Errorf(format, args...)
}

// Of returns the advice in an error's chain, or the zero Advice.
func Of(err error) Advice {
	if found, ok := errors.AsType[*advised](err); ok {
		return found.advice
	}
	return Advice{}
}

// Among returns the advice of the first of a message's arguments that has any.
func Among(args []any) Advice {
	for _, arg := range args {
		if err, ok := arg.(error); ok && Of(err).Key != "" {
			return Of(err)
		}
	}
	return Advice{}
}

type advised struct {
	error
	advice Advice
}

func (a *advised) Unwrap() error { return a.error }
