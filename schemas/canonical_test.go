package schemas_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/waybill/waybill/schemas"
)

// These vectors are a stored format: if one changes, every record in every
// lake looks changed and is sent again.
var vectors = [][2]string{
	{" { \"b\" : [ 1 , true , null ] ,\n\t\"a\" : { } } ", `{"a":{},"b":[1,true,null]}`},
	{`[1.50,-0,1E+2,12345678901234567890123,1e999]`, `[1.50,-0,1E+2,12345678901234567890123,1e999]`},
	{`"\u00e9\/\u0041<>&\u2028\ud83d\ude00\u007f"`, "\"é/A<>&\u2028😀\x7f\""},
	{`"\b\f\n\r\t\u0000\u001F\"\\"`, `"\u0008\u000c\n\r\t\u0000\u001f\"\\"`},
	{`"\ud800"`, "\"\ufffd\""},
	{`{"😀":1,"\uff5e":2,"a":3,"B":4,"":5,"a b":6,"\n":7}`, `{"":5,"\n":7,"B":4,"a":3,"a b":6,"～":2,"😀":1}`},
	{`{"a":1,"b":{"y":1,"x":2,"y":3},"\u0061":2}`, `{"a":2,"b":{"x":2,"y":3}}`},
}

func TestCanonicalVectors(t *testing.T) {
	for _, v := range vectors {
		if got, err := schemas.AppendJSON([]byte("> "), []byte(v[0])); string(got) != "> "+v[1] || err != nil {
			t.Errorf("%s: got %s, %v; want %s", v[0], got, err, v[1])
		}
	}
}

// The sums come from xxHash's reference implementation, one for each of its
// ranges of length.
func TestHashVectors(t *testing.T) {
	for text, want := range map[string]string{
		``:                        "99aa06d3014798d86001c324468d497f",
		`{}`:                      "dc7048f8f8747f561349cde127705c16",
		`{"a":1}`:                 "3c8c141663acf5a1b6b7137162fa70fb",
		`{"id":1234567}`:          "e061982b032736f2f62d8f6962d47e80",
		`{"id":42,"name":"Zoë"}`:  "e89cd908f1e50b21feab2c28aca4317f",
		strings.Repeat("1", 200):  "382e93713d973168424e8b54153aab68",
		strings.Repeat("1", 5000): "703bfaf1210cb6b67bd087f0294b54f8",
	} {
		if got := fmt.Sprintf("%x", schemas.Sum([]byte(text))); got != want {
			t.Errorf("%.20s: got %s, want %s", text, got, want)
		}
	}
}

func TestValueVectors(t *testing.T) {
	moment := time.Date(2024, 1, 1, 0, 30, 0, 120_000_000, time.FixedZone("", 3600))
	for want, got := range map[string][]byte{
		`0.1`:                       schemas.AppendFloat(nil, float64(float32(0.1)), 32),
		`0.000001`:                  schemas.AppendFloat(nil, 1e-6, 64),
		`1e-07`:                     schemas.AppendFloat(nil, 1e-7, 64),
		`100000000000000000000`:     schemas.AppendFloat(nil, 1e20, 64),
		`1e+21`:                     schemas.AppendFloat(nil, 1e21, 64),
		`-0`:                        schemas.AppendFloat(nil, math.Copysign(0, -1), 64),
		`"NaN"`:                     schemas.AppendFloat(nil, math.NaN(), 64),
		`"Infinity"`:                schemas.AppendFloat(nil, math.Inf(1), 64),
		`"-Infinity"`:               schemas.AppendFloat(nil, math.Inf(-1), 64),
		`"AP8="`:                    schemas.AppendBytes(nil, []byte{0, 255}),
		`"2023-12-31T23:30:00.12Z"`: schemas.AppendInstant(nil, moment),
		`"2024-01-01T00:30:00.12"`:  schemas.AppendTimestamp(nil, moment),
		`"2024-01-01"`:              schemas.AppendDate(nil, moment),
	} {
		if string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestRefusedJSON(t *testing.T) {
	nested := func(depth int) []byte { return []byte(strings.Repeat("[", depth) + strings.Repeat("]", depth)) }
	if _, err := schemas.AppendJSON(nil, nested(schemas.MaxDepth)); err != nil {
		t.Error(err)
	}
	for _, bad := range [][]byte{nil, []byte(`{"a":}`), []byte(`1 2`), []byte("\"\xff\""), nested(schemas.MaxDepth + 1), nested(1e6)} {
		if got, err := schemas.AppendJSON([]byte("> "), bad); err == nil || string(got) != "> " {
			t.Errorf("%.20s: got %.20s, %v", bad, got, err)
		}
	}
}

func standard(t *testing.T, text []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return value
}

// agree checks that the canonical form means the same to encoding/json, does not
// depend on the spelling, and is taken apart rightly.
func agree(t *testing.T, input []byte) {
	canonical, err := schemas.AppendJSON(nil, input)
	if valid := json.Valid(input) && utf8.Valid(input); err != nil || !valid {
		if err == nil || valid && len(input) < 2*schemas.MaxDepth {
			t.Fatalf("%q: %v", input, err)
		}
		return
	}
	value := standard(t, input)
	respelled, _ := json.MarshalIndent(value, "", " ")
	if again, _ := schemas.AppendJSON(nil, respelled); !bytes.Equal(again, canonical) || !reflect.DeepEqual(standard(t, canonical), value) {
		t.Fatalf("%s became %s and %s", input, canonical, again)
	}
	switch whole := value.(type) {
	case map[string]any:
		var order []string
		parts := map[string]any{}
		for name, member := range schemas.Fields(canonical) {
			order, parts[string(name)] = append(order, string(name)), standard(t, member)
		}
		if !reflect.DeepEqual(parts, whole) || !slices.Equal(order, slices.Sorted(maps.Keys(whole))) {
			t.Fatalf("Fields(%s) = %v in the order %q", canonical, parts, order)
		}
	case []any:
		parts := []any{}
		for element := range schemas.Elements(canonical) {
			parts = append(parts, standard(t, element))
		}
		if !reflect.DeepEqual(parts, whole) {
			t.Fatalf("Elements(%s) = %v", canonical, parts)
		}
	case string:
		if string(schemas.Text(canonical)) != whole {
			t.Fatalf("Text(%s) = %s", canonical, schemas.Text(canonical))
		}
	}
}

func randomJSON(random *rand.Rand, depth int) string {
	texts := []string{`""`, `"a"`, `"\u0061"`, `"b"`, `"é"`, `"\\"`, `"\",}]"`, `"a@b.co"`, `"\n"`}
	scalars := append([]string{"null", "true", "0", "1", "1.0", "-2.50", "1e2", "10", "9007199254740993", "0.99999999999999999999"}, texts...)
	parts := make([]string, random.IntN(4))
	switch kind := random.IntN(4); {
	case depth == 0 || kind < 2:
		return scalars[random.IntN(len(scalars))]
	case kind == 2:
		for i := range parts {
			parts[i] = randomJSON(random, depth-1)
		}
		return "[ " + strings.Join(parts, " ,") + "]"
	default:
		for i := range parts {
			parts[i] = texts[random.IntN(len(texts))] + "\t: " + randomJSON(random, depth-1)
		}
		return "{" + strings.Join(parts, ",\n") + " }"
	}
}

func TestAgreesWithEncodingJSON(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		agree(t, []byte(randomJSON(random, 4)))
		if f := math.Float64frombits(random.Uint64()); !math.IsNaN(f) {
			text := schemas.AppendFloat(nil, f, 64)
			if back, _ := strconv.ParseFloat(string(text), 64); back != f || !json.Valid(text) {
				t.Fatalf("%v became %s", f, text)
			}
		}
	}
}

func FuzzCanonical(f *testing.F) {
	for _, v := range vectors {
		f.Add([]byte(v[0]))
	}
	f.Fuzz(agree)
}
