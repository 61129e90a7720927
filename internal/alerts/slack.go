package alerts

import "strings"

// Slack refuses a whole message if one block's text passes its limit.
const (
	slackHeader  = 150
	slackSection = 3000
	slackField   = 2000
)

// slackMessage is the body of an incoming webhook.
type slackMessage struct {
	// Text is shown in notifications.
	Text        string       `json:"text"`
	Markdown    bool         `json:"mrkdwn"`
	UnfurlLinks bool         `json:"unfurl_links"`
	UnfurlMedia bool         `json:"unfurl_media"`
	Blocks      []slackBlock `json:"blocks"`
}

type slackBlock struct {
	Type   string      `json:"type"`
	Text   *slackText  `json:"text,omitempty"`
	Fields []slackText `json:"fields,omitempty"`
}

type slackText struct {
	Type  string `json:"type"`
	Text  string `json:"text"`
	Emoji bool   `json:"emoji"`
}

// plainText cannot mention, link or format.
func plainText(text string, limit int) *slackText {
	return &slackText{Type: "plain_text", Text: escapeForSlack(text, limit)}
}

var slackEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

// escapeForSlack fits the limit with its entities, and cuts none in half.
func escapeForSlack(text string, limit int) string {
	text = clip(slackEscaper.Replace(text), limit)
	if last := strings.LastIndexByte(text, '&'); last > strings.LastIndexByte(text, ';') {
		return text[:last] + "…"
	}
	return text
}

func forSlack(e Event) slackMessage {
	title := e.title()
	blocks := []slackBlock{{Type: "header", Text: plainText(title, slackHeader)}}
	section := func(text string) {
		blocks = append(blocks, slackBlock{Type: "section", Text: plainText(text, slackSection)})
	}
	if len(slackEscaper.Replace(title)) > slackHeader {
		section(title)
	}
	if e.Data.Cause != "" {
		section("Why: " + e.Data.Cause)
	}
	if e.Data.Action != "" {
		section("What to do: " + e.Data.Action)
	}
	facts := slackBlock{Type: "section"}
	for _, fact := range e.facts() {
		facts.Fields = append(facts.Fields, *plainText(fact[0]+": "+fact[1], slackField))
	}
	return slackMessage{Text: escapeForSlack(title, slackSection), Blocks: append(blocks, facts)}
}
