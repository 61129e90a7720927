package config

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/waybill/waybill/internal/outbound/signing"
	"github.com/waybill/waybill/internal/transform/expression"
	"github.com/waybill/waybill/internal/transform/template"
)

func (l *loader) checkDestination(n *node, d *Destination) {
	d.Name = n.key
	what := "a " + string(d.Type) + " destination"
	switch d.Type {
	case WebhookRecord:
		l.specialize(n, d, what, "webhook")
		l.checkWebhook(n, d)
	case WebhookBatch:
		l.specialize(n, d, what, "webhook", "webhook_batch")
		d.MaxSizePerBatch = cmp.Or(d.MaxSizePerBatch, 1000)
		d.MaxBytesPerBatch = cmp.Or(d.MaxBytesPerBatch, 5_000_000)
		l.checkBatch(n, d)
		l.checkWebhook(n, d)
	case ClickHouseTable, PostgresTable:
		l.specialize(n, d, what, "database")
		d.MaxSizePerBatch = cmp.Or(d.MaxSizePerBatch, 10_000)
		d.MaxBytesPerBatch = cmp.Or(d.MaxBytesPerBatch, 16_000_000)
		d.Signature = signing.None
		l.require(n, "url", "add the database's URL")
		l.require(n, "table", "name the table to write to")
		l.checkDatabaseURL(n.get("url"), Vendor(d.Type))
	}
}

func (l *loader) checkWebhook(n *node, d *Destination) {
	l.require(n, "request_template", `add it with at least a uri, like {uri: "https://example.com/users"}`)
	l.require(n.get("request_template"), "uri", "add the URL to send to")
	d.RequestTemplate.Method = cmp.Or(d.RequestTemplate.Method, http.MethodPost)
	bodyType := contentType(d.RequestTemplate.Headers)
	if d.Type == WebhookBatch {
		bodyType = "" // A batch holds its records as JSON.
	}
	l.checkTemplate(n.get("request_template"), d, bodyType)
	if t := d.DeleteTemplate; t != nil {
		t.Method, t.URI = cmp.Or(t.Method, http.MethodDelete), cmp.Or(t.URI, d.RequestTemplate.URI)
		l.checkTemplate(n.get("delete_template"), d, cmp.Or(contentType(t.Headers), bodyType))
	}
	d.Signature = l.checkSignature(n, d.Signature, d.Secrets)
	l.checkHTTPURL(n.get("auth", "oauth2", "token_url"))

	for _, key := range []string{"accept_statuses", "reject_statuses"} {
		for _, item := range n.get(key).items() {
			switch status, _ := strconv.Atoi(strings.TrimSpace(item.text)); {
			case status < 200 || status > 599:
				l.fail(item, "%s is not the status of an answer; use 200 to 599", item.shown())
			case key == "reject_statuses" && slices.Contains(d.AcceptStatuses, status):
				l.fail(item, "%d is in accept_statuses too; keep it in one of them", status)
			}
		}
	}
}

func (l *loader) checkBatch(n *node, d *Destination) {
	isInline := d.Format == "json"
	switch {
	case d.Format == "":
	case isInline:
		l.refuse(n, "applies only to batch files; remove it, or set format to jsonl, csv or parquet", "artifacts", "artifact_ttl", "credentials")
	default:
		l.refuse(n, "applies only to the format json; remove it, or remove format", "batch_body")
		l.checkArtifacts(n, d)
	}
	if n.get("batch_body") == nil && len(n.misspelt) == 0 {
		l.refuse(n, "applies to a batch only with batch_body, since the usual envelope marks deletes with is_deleted; remove it", "delete_template")
	}
	l.checkPart(n.get("batch_body"), template.BatchBody, contentType(d.RequestTemplate.Headers))
	if acks := n.get("response_acks"); acks.ok() {
		if _, err := expression.CompileAcks(acks.text); err != nil {
			l.fail(acks, "%v", err)
		}
	}

	callsBack := d.AckTimeout > 0 && d.BatchBody == "" || !isInline && !slices.Contains(bucketSchemes, splitURL(string(d.Artifacts)).scheme)
	if callsBack && l.config.Server.PublicURL == "" && isRemote(d.RequestTemplate.URI) {
		l.warn(n, "its receiver is on another machine and must reach this one for acknowledgements or files; set server.public_url")
	}
}

func (l *loader) checkArtifacts(n *node, d *Destination) {
	artifacts := n.get("artifacts")
	if artifacts == nil {
		l.refuse(n, "are those of the artifacts bucket; add artifacts, or remove them", "credentials")
		if l.config.State.Dir == "" {
			l.missing(n, "artifacts", "a cluster keeps no files of its own, so give a bucket for them, like s3://BUCKET/PATH")
		}
		return
	}
	if parts := splitURL(artifacts.text); !slices.Contains(bucketSchemes, parts.scheme) || parts.host == "" {
		l.fail(artifacts, "must be an s3://, gs:// or azblob:// bucket; without the key, waybill serve keeps and serves the files")
	}
	if d.ArtifactTTL > 7*24*time.Hour {
		l.fail(n.get("artifact_ttl"), "a bucket's links last 7d at most; lower it")
	}
	l.checkCredentials(n.get("credentials"), &d.Credentials, artifacts)
}

// checkSignature returns the scheme in force.
func (l *loader) checkSignature(n *node, scheme string, secrets []Secret) string {
	for _, item := range n.get("secret").items() {
		_, err := signing.New(signing.Standard, []string{item.text}, nil)
		if err != nil || !strings.HasPrefix(strings.TrimSpace(item.text), "whsec_") {
			l.fail(item, `must be whsec_ followed by base64; make one with: echo "whsec_$(openssl rand -base64 32)"`)
		}
	}
	switch {
	case scheme == signing.Standard:
		l.require(n, "secret", "the signature standard needs one")
	case scheme != "":
		l.idle(n, "is not used by the signature "+scheme+"; remove one of the two", "secret")
	case len(secrets) > 0:
		return signing.Standard
	default:
		return signing.Prequel
	}
	return scheme
}
