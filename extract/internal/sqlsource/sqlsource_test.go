package sqlsource

import (
	"strings"
	"testing"
)

var (
	postgres = Dialect{NameQuote: '"', NestedComments: true, DollarQuotes: true}
	mysql    = Dialect{NameQuote: '`', Escaping: `'"`, HashComments: true, SpacedDashes: true}
	sqlite   = Dialect{NameQuote: '`', Brackets: true}
)

func TestStatementEndsBeforeItsTail(t *testing.T) {
	for _, test := range []struct {
		dialect         Dialect
		statement, tail string
	}{
		{postgres, `SELECT 'a\'`, `; -- '`},
		{postgres, `SELECT E'a\'; --', e'''\';'`, `;`},
		{postgres, `SELECT $x$;$$ --$x$, a$b$`, `; -- $b$`},
		{postgres, `SELECT 1 # 2`, ` /* a /* b */ ; */`},
		{postgres, `SELECT date'\'`, `;`},
		{mysql, `SELECT 'a\'; --', 1--1`, ` # it's;`},
		{mysql, "SELECT /*+ hint */ `a\\`", "; /* /* */"},
		{mysql, "SELECT a FROM t /*!50000 WHERE b */", ";"},
		{sqlite, `SELECT [a;'b]`, ";;\n"},
	} {
		if got, err := test.dialect.statement(test.statement + test.tail); got != test.statement || err != nil {
			t.Errorf("%s%s: got %s, %v", test.statement, test.tail, got, err)
		}
	}
}

func TestFind(t *testing.T) {
	tables := []Table{
		{Schema: "public", Name: "users", Visible: true},
		{Schema: "public", Name: "Users", Visible: true},
		{Schema: "sales", Name: "users", Visible: false},
		{Schema: "sales", Name: "orders", Visible: false},
		{Schema: "public", Name: "v1.2", Visible: true},
	}
	for typed, want := range map[string]string{
		"users":             "users",
		"Users":             "Users",
		"[Sales] . [USERS]": "sales.users",
		"v1.2":              `"v1.2"`,
		`public."v1.2"`:     `"v1.2"`,
		"USERS":             `table "USERS" could be Users or users; write it in its own letter case`,
		"orders":            `there is no table "orders"; did you mean "sales.orders"?`,
		"sales.order":       `there is no table "sales.order"; did you mean "sales.orders"?`,
	} {
		table, err := Find(tables, typed)
		got := table.String()
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", typed, got, want)
		}
	}
}

func FuzzStatementsAndNames(f *testing.F) {
	for _, seed := range []string{`SELECT 'a'; -- b`, `$a$;$a$ /* /* */`, "a.`b``c`", `"a""b".[c]`, "E'\\"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, dialect := range []Dialect{postgres, mysql, sqlite} {
			if got, err := dialect.statement(text); err == nil && !strings.HasPrefix(text, got) {
				t.Errorf("%q became %q", text, got)
			}
		}
		if table := (Table{Schema: "s", Name: text}); text != "" {
			if got, err := Find([]Table{table}, table.String()); got != table {
				t.Errorf("%s finds %v, %v", table, got, err)
			}
		}
	})
}
