package config

import (
	"errors"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/waybill/waybill/internal/transform/names"
)

// decodeScalar goes by the field's type and not by YAML's, so that a variable
// can hold a number and a password of digits keeps its zeros.
func (l *loader) decodeScalar(n *node, v reflect.Value, tag reflect.StructTag) {
	switch {
	case n.failed:
		return
	case n.stray:
		l.fail(n, strayKey)
		return
	case n.shape == null:
		l.fail(n, "has no value; give one, or remove it")
		return
	case n.shape != scalar:
		l.fail(n, "must be a single value; put text that starts with { or [ in quotes")
		return
	}
	text := strings.ToLower(strings.TrimSpace(n.text))
	var err error
	switch into := v.Addr().Interface().(type) {
	case *time.Duration:
		if tag.Get("or") != "count" || !isCount(text) { // The resource's check takes the count.
			*into, err = parseDuration(text)
		}
	case *ByteSize:
		*into, err = parseByteSize(text)
	case *Threshold:
		*into, err = parseThreshold(text)
	case *int:
		*into, err = parseCount(text)
	case *bool:
		*into, err = parseBool(text)
	default:
		switch allowed := choices(v.Type(), tag); {
		case allowed == nil:
			v.SetString(n.text)
		case slices.Contains(allowed, text):
			v.SetString(text)
		default:
			l.fail(n, "unknown value %s%s", n.shown(), names.Hint(allowed, text))
		}
	}
	if err != nil {
		l.fail(n, "%s is not %v", n.shown(), err)
	} else if tag.Get("min") != "" && v.IsZero() {
		l.fail(n, "must be more than zero; raise it, or remove it for the default")
	}
}

var leadingDays = regexp.MustCompile(`^(\d+(?:\.\d+)?)d(.*)$`)

// parseDuration reads Go's durations, with days of 24 hours before them.
func parseDuration(text string) (time.Duration, error) {
	text = strings.ReplaceAll(text, " ", "")
	var days float64
	if match := leadingDays.FindStringSubmatch(text); match != nil {
		days, _ = strconv.ParseFloat(match[1], 64) // Too many digits give +Inf.
		text = "0s" + match[2]
	}
	const day, longest = 24 * time.Hour, 36500
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 || days+float64(d/day) > longest {
		return 0, errors.New("a duration; write a number and its unit, like 30s, 5m, 1h30m or 30d, up to 36500d")
	}
	return d + time.Duration(days*float64(day)), nil
}

func parseByteSize(text string) (ByteSize, error) {
	size, err := humanize.ParseBytes(text)
	// The library drops commas, and would read 1,5MB as 15MB.
	if err != nil || size == 0 || size > math.MaxInt64 || strings.Contains(text, ",") {
		return 0, errors.New("a size; write it like 500KB, 1.5MB or 16MiB")
	}
	return ByteSize(size), nil
}

func parseCount(text string) (int, error) {
	count, err := strconv.ParseUint(strings.ReplaceAll(text, "_", ""), 10, strconv.IntSize-1)
	if err != nil {
		return 0, errors.New("a whole number of zero or more; write digits alone, like 1000")
	}
	return int(count), nil
}

func isCount(text string) bool {
	_, err := parseCount(strings.TrimSpace(text))
	return err == nil
}

func parseBool(text string) (bool, error) {
	switch text {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, errors.New("true or false; write one of them")
}

func parseThreshold(text string) (Threshold, error) {
	if number, isShare := strings.CutSuffix(text, "%"); isShare {
		if share, err := strconv.ParseFloat(strings.TrimSpace(number), 64); err == nil && share >= 0 && share <= 100 {
			return Threshold{Value: share, IsShare: true}, nil
		}
	} else if count, err := parseCount(text); err == nil {
		return Threshold{Value: float64(count)}, nil
	}
	return Threshold{}, errors.New("a limit; write a count like 1000, or a share from 0% to 100%")
}
