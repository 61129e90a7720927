package mapping_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/waybill/waybill/internal/transform/mapping"
	"github.com/waybill/waybill/schemas"
)

type mappings = map[string]mapping.Field

var user = []byte(`{"active":true,"balance":1234.50,"created_at":"2024-01-02T03:04:05.678Z","email":"ada@example.com","first_name":"Ada",` +
	`"id":1234567,"last_name":"Lovelace","plan":"pro","profile":{"city":"London","tags":["a","b"]},"updated_at":"2024-01-02T03:04:05.678Z"}`)

func mapper(t testing.TB, spec mapping.Spec) *mapping.Mapper {
	t.Helper()
	m, err := mapping.New(spec)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func failsWith(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v, want one line with %s", err, part)
	}
}

func TestMap(t *testing.T) {
	m := mapper(t, mapping.Spec{Mappings: mappings{"z": {Column: "id"}, `a"`: {Column: " Name"}, "B": {Expr: "id * 2"}}})
	// One Mapper takes them in turn, so each row's layout follows another's.
	for _, c := range [][2]string{
		{`{"id":1.50,"name":"x"}`, `{"B":3,"a\"":"x","z":1.50}`},
		{`{"ID":9,"id":2}`, `{"B":4,"a\"":null,"z":2}`},
		{`{"ID":9,"NAME":[1],"Name":2}`, `{"B":18,"a\"":[1],"z":9}`},
		{`{}`, `{"B":null,"a\"":null,"z":null}`},
	} {
		if got, err := m.Map([]byte("> "), []byte(c[0])); string(got) != "> "+c[1] || err != nil {
			t.Errorf("%s: got %s, %v; want %s", c[0], got, err, c[1])
		}
	}
	got, err := m.Map([]byte("> "), []byte(`{"id":"7"}`))
	if failsWith(t, err, `mapping "B": `); string(got) != "> " {
		t.Errorf("a failure left %q", got)
	}
	if got, _ := mapper(t, mapping.Spec{}).Map(nil, user); !slices.Equal(got, user) {
		t.Errorf("without mappings: %s", got)
	}
}

func TestCopiesDoNotAllocate(t *testing.T) {
	m, out := mapper(t, mapping.Spec{Mappings: mappings{"key": {Column: "ID"}, "p": {Column: "profile"}}}), make([]byte, 0, 256)
	if n := testing.AllocsPerRun(10, func() { out, _ = m.Map(out[:0], user) }); n != 0 {
		t.Errorf("%v allocations for %s", n, out)
	}
}

func TestKeeps(t *testing.T) {
	for filter, want := range map[string]bool{"": true, `plan != "free"`: true, "balance > 1234.5": false, "absent": false, "Active": true} {
		if got, err := mapper(t, mapping.Spec{Filter: filter}).Keeps(user); got != want || err != nil {
			t.Errorf("%s: %v, %v", filter, got, err)
		}
	}
	_, err := mapper(t, mapping.Spec{Filter: "plan"}).Keeps(user)
	failsWith(t, err, `filter: the text "pro" is neither true nor false`)
}

func TestKeyOnly(t *testing.T) {
	row, key := []byte(`{"ID":"secret","Org":"o","id":1,"name":"Ada"}`), []string{"id", "org"}
	for want, fields := range map[string]mappings{
		`{"ID":null,"Org":"o","id":1,"name":null}`:   nil,
		`{"a":1,"b":null,"c":null,"d":"o","e":null}`: {"a": {Column: "id"}, "b": {Column: "name"}, "c": {Expr: "name + string(id)"}, "d": {Column: "ORG"}, "e": {Column: "ID"}},
	} {
		if got := mapper(t, mapping.Spec{Mappings: fields}).KeyOnly([]byte("> "), row, key); string(got) != "> "+want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestColumnsAndCheck(t *testing.T) {
	columns := []schemas.Column{{Name: "User_ID", Type: schemas.Integer}, {Name: "plan", Type: schemas.String}, {Name: "extra"}}
	m := mapper(t, mapping.Spec{Mappings: mappings{"id": {Column: "user_id"}, "half": {Expr: "let n = user_id; n / 2"}, "x": {Expr: "extra.x"}}})
	want := []schemas.Column{{Name: "half", Type: schemas.Number}, {Name: "id", Type: schemas.Integer}, {Name: "x"}}
	if got, err := m.Columns(columns), m.Check(columns); !slices.Equal(got, want) || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
	err := mapper(t, mapping.Spec{Filter: `plam == "x"`, Mappings: mappings{"id": {Column: "Id"}}}).Check(columns)
	failsWith(t, err, `filter: the dataset has no column "plam"; did you mean "plan"?`)
	failsWith(t, err, `mapping "id": the dataset has no column "Id"; did you mean "User_ID"?`)
}

func TestBadSpec(t *testing.T) {
	for part, spec := range map[string]mapping.Spec{
		`mapping "a": give either`: {Mappings: mappings{"a": {}}},
		`mapping "a": at char`:     {Mappings: mappings{"a": {Expr: "1 +"}}},
		"filter: ":                 {Filter: "now()"},
		"record_schema: ":          {Schema: []byte(`{"type":"int"}`)},
	} {
		_, err := mapping.New(spec)
		failsWith(t, err, part)
	}
	failsWith(t, mapper(t, mapping.Spec{Schema: []byte(`{"required":["name"]}`)}).Validate(user), `field "name": is required`)
}

func BenchmarkMapAndValidate(b *testing.B) {
	m := mapper(b, mapping.Spec{
		Mappings: mappings{
			"user_id": {Column: "id"}, "mail": {Column: "email"}, "tier": {Column: "plan"}, "credit": {Column: "balance"},
			"since": {Column: "created_at"}, "profile": {Column: "profile"}, "name": {Expr: `first_name + " " + last_name`},
		},
		Schema: []byte(`{"type":"object","required":["user_id","mail"],"properties":{"user_id":{"type":"integer","minimum":1},
			"mail":{"type":"string","format":"email"},"tier":{"enum":["free","pro"]},"credit":{"type":"number","minimum":0},
			"since":{"type":"string","format":"date-time"},"name":{"type":"string","maxLength":80}}}`),
	})
	b.ReportAllocs()
	var out []byte
	for b.Loop() {
		var err error
		if out, err = m.Map(out[:0], user); err != nil || m.Validate(out) != nil {
			b.Fatal(err, m.Validate(out))
		}
	}
}
