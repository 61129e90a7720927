package expression_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/waybill/waybill/internal/transform/expression"
)

// evalUntrusted returns the result of the last of two records.
func evalUntrusted(source string) (string, error) {
	program, err := expression.CompileUntrusted(source)
	if err != nil {
		return "", err
	}
	var row expression.Row
	var result []byte
	evaluator := program.Bind(&row)
	for range 2 {
		row.Read([]byte(record))
		if result, err = evaluator.Append(nil); err != nil {
			break
		}
	}
	return string(result), err
}

func TestUntrustedExpressionsGiveTheSameResults(t *testing.T) {
	// Each record may spend most of the budget.
	heavy := [2]string{`let s = repeat("x", 400000); count(1..250, len(s) > 0)`, "250"}
	for _, c := range append([][2]string{heavy, {`[first matches "^Z.{1,200}$", first not matches "o"]`, "[true,false]"}}, results...) {
		if got, err := evalUntrusted(c[0]); got != c[1] || err != nil || expression.CheckUntrusted(c[0]) != nil {
			t.Errorf("%s\n got %s, %v\nwant %s", c[0], got, err, c[1])
		}
	}
}

func TestUntrustedExpressionsEnd(t *testing.T) {
	for source, want := range map[string]string{
		`let r = 1..1000; all(r, all(r, all(r, all(r, true))))`:           "more than 128 MiB",
		`let s = repeat("x", 400000); map(1..90000, upper(s))`:            "more than 128 MiB",
		`flatten(reduce(1..60, [#acc, #acc], []))`:                        "more than 128 MiB",
		strings.Repeat("base64(", 90) + "first" + strings.Repeat(")", 90): "more than 128 MiB",
		`repeat("x", 400000) matches "(x?){900}y"`:                        "more than 128 MiB",
		`first matches "` + strings.Repeat(".{1000}", 11) + `"`:           "too large",
		`first matches cell`:                  "in quotes",
		`first matches "("`:                   "missing closing )",
		`"` + strings.Repeat("x", 9000) + `"`: "longer than 8 KiB",
	} {
		if _, err := evalUntrusted(source); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.60s: got %v, want %q", source, err, want)
		}
	}
}
