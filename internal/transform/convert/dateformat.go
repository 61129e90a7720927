package convert

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// dateFormat is what a date_format settles. Separators, padding and the time
// of day need no settling, so one format serves a dataset's dates and its
// timestamps alike. The zero dateFormat settles nothing.
type dateFormat struct {
	text string
	// order has the letters y, m and d as the format has them.
	order     string
	shortYear bool
	// words are those that the format spells out, such as "de".
	words []string
	// unit is what a number counts since 1970, or zero if it is no such count.
	unit time.Duration
	// serial means that a number counts days, as in a spreadsheet.
	serial, from1904 bool
}

var (
	strftime = strings.NewReplacer(
		"%Y", " yyyy ", "%y", " yy ", "%m", " mmm ", "%-m", " mmm ", "%b", " mmm ", "%B", " mmm ", "%h", " mmm ",
		"%d", " dd ", "%-d", " dd ", "%e", " dd ", "%F", " yyyy mmm dd ", "%D", " mmm dd yy ")
	strftimeOthers = regexp.MustCompile(`%[-:]?[aAfHIklLMNpPrRSTzZ]`)
	formatWords    = regexp.MustCompile(`\pL+`)
	formatFields   = regexp.MustCompile(`y+|m+|d+|h+|s+`)
	quotedWords    = regexp.MustCompile(`'[^']*'|\[[^\]]*\]`)
	// goReference has a different number in each of its fields.
	goReference = time.Date(1977, 11, 28, 0, 0, 0, 0, time.UTC)
	goFields    = strings.NewReplacer("1977", " yyyy ", "77", " yy ", "November", " mmm ", "Nov", " mmm ",
		"11", " mmm ", "28", " dd ", "Monday", " ", "Mon", " ")
)

func newDateFormat(text string) (*dateFormat, error) {
	f := &dateFormat{text: text}
	letters := text
	switch {
	case text == "":
		return f, nil
	case text == "unix", text == "%s":
		f.unit = time.Second
		return f, nil
	case text == "unix_ms":
		f.unit = time.Millisecond
		return f, nil
	case text == "excel", text == "excel_1904":
		f.serial, f.from1904 = true, text == "excel_1904"
		return f, nil
	case strings.Contains(text, "%"):
		letters = strftimeOthers.ReplaceAllString(strftime.Replace(text), " ")
	case strings.Contains(text, "06"):
		letters = goFields.Replace(goReference.Format(text))
	}
	letters = strings.ToLower(letters)
	for _, quoted := range quotedWords.FindAllString(letters, -1) {
		f.words = append(f.words, formatWords.FindAllString(quoted, -1)...)
	}
	afterHour := false
	for _, word := range formatWords.FindAllString(quotedWords.ReplaceAllString(letters, " "), -1) {
		if word != "do" && strings.Trim(word, "ymdhstzx年月日") != "" {
			f.words = append(f.words, word)
			continue
		}
		for _, field := range formatFields.FindAllString(word, -1) {
			minute := field[0] == 'm' && afterHour && len(field) <= 2
			weekday := field[0] == 'd' && len(field) > 2
			afterHour = field[0] == 'h'
			if !minute && !weekday && !afterHour && field[0] != 's' {
				f.order += field[:1]
				f.shortYear = f.shortYear || field == "yy"
			}
		}
	}
	if !slices.Contains([]string{"ymd", "ydm", "dmy", "mdy"}, f.order) || strings.Contains(letters, "%") {
		return nil, fmt.Errorf("date_format %q must have one year, month and day; write it like DD/MM/YYYY, %%m/%%d/%%Y or 02.01.2006, or as unix, unix_ms or excel", text)
	}
	return f, nil
}
