package names

import "testing"

func TestFoldAgreesWithSame(t *testing.T) {
	all := []string{"id", " ID ", "İd", "ıd", "ΟΔΟΣ", "οδος", "οδοσ", "\u212a", "k", "ſ", "S", "a b", "ab", ""}
	for _, a := range all {
		for _, b := range all {
			if (Fold(a) == Fold(b)) != Same(a, b) {
				t.Errorf("%q and %q: Same is %t", a, b, Same(a, b))
			}
		}
	}
}

func TestLetters(t *testing.T) {
	for pair, same := range map[[2]string]bool{
		{"E-Mail", "email"}: true, {"First Name", "first_name"}: true, {"userId", "user_id"}: true, {"line_1", "Line1"}: true,
		{"_id", "id"}: false, {"q1_1", "q11"}: false, {"rate %", "rate"}: false,
	} {
		if (Letters(pair[0]) == Letters(pair[1])) != same {
			t.Errorf("%q: want %t", pair, same)
		}
	}
}

func TestNearestCountsLettersInAnyScript(t *testing.T) {
	known := []string{"id", "email", "телефон", "電話番号"}
	for name, want := range map[string]string{"emial": "email", "телефн": "телефон", "電話番": "電話番号", "город": "", "住所": ""} {
		if got := Nearest(known, name); got != want {
			t.Errorf("%q: got %q, want %q", name, got, want)
		}
	}
}
