package config

import (
	"reflect"
	"strings"
)

// describe says what a key holds, for editors and for the error when it is missing.
func describe(t reflect.Type, f field) string {
	text := descriptions[t.Name()][f.key]
	if allowed := tagged(f.Tag, "enum"); allowed != nil {
		text += " (" + strings.Join(allowed, ", ") + ")"
	}
	return text
}

var descriptions = map[string]map[string]string{
	"Config": {
		"state":        "the folder that holds the state, or the two databases of a cluster",
		"retention":    "how long runs and events are kept",
		"server":       "the settings of waybill serve",
		"sources":      "the databases and places to read from, by name",
		"datasets":     "the sets of records to extract, by name",
		"destinations": "the endpoints and tables to deliver to, by name",
		"streams":      "the joins of a dataset to a destination, by name",
		"alerts":       "the endpoints to tell of events, by name",
	},
	"State": {
		"postgres":   "the URL of the database for runs, events and jobs",
		"clickhouse": "the URL of the database for the lake",
		"replicated": "whether the lake's tables are replicated",
	},
	"Server": {
		"listen":              "the host and port to listen on",
		"api_key":             "the key of the API and the console; generated if absent",
		"public_url":          "the URL by which receivers reach this server",
		"max_concurrent_runs": "the most extracts at once, and the most loads into one destination",
		"drain_timeout":       "how long runs may go on after SIGTERM",
	},
	"Source": {
		"vendor":      "the kind of source",
		"url":         "the database's URL, or the folder, bucket or SFTP URL of the files",
		"provider_id": "whose data this is; the source's name if absent",
		"credentials": "the credentials of a bucket or an SFTP server",
	},
	"Credentials": {
		"access_key_id":        "the id of an S3 access key",
		"secret_access_key":    "the secret of an S3 access key",
		"session_token":        "the token of temporary S3 credentials",
		"service_account_json": "the content of a Google service account's key file",
		"account_name":         "the Azure storage account",
		"account_key":          "the Azure storage account's key",
		"password":             "the SFTP user's password",
		"private_key":          "the SFTP user's private key",
		"passphrase":           "the passphrase of private_key",
		"host_key":             "the SFTP server's public key, or its SHA256: fingerprint",
		"known_hosts":          "the path of a known_hosts file",
	},
	"Dataset": {
		"source":               "the name of the source to read",
		"table":                "the table or view to read",
		"sql":                  "the query to read, in place of a table",
		"glob":                 "the pattern of the files to read",
		"type":                 "whether rows can change, or are only added",
		"primary_key_column":   "the column, or list of columns, that identifies a record",
		"last_modified_column": "the cursor of a dimension: when a row last changed",
		"created_at_column":    "the cursor of a fact: when a row was added",
		"lookback":             "how far behind the cursor each read starts",
		"is_deleted_column":    "the boolean column that marks a row as deleted",
		"detect_deletes":       "whether a row missing from a full read is deleted",
		"max_deletes":          "the count or share of records that one run may delete",
		"columns":              "the types to give to columns",
		"schedule":             "when to extract: five cron fields, @daily or @every 30s",
		"full_schedule":        "when a dataset with a cursor is read in full",
		"timezone":             "the IANA time zone of the schedules",
		"timeout":              "the longest that one extract may take",
		"max_failed_records":   "the number of failed rows that halts an extract",
		"files":                "which of the matching files to read",
		"allow_empty":          "whether finding nothing to read is allowed",
		"format":               "the files' format, if their names do not say",
		"separator":            "the character between CSV cells",
		"sheet":                "the xlsx sheet to read",
		"encoding":             "the encoding of text that is not UTF-8, like windows-1252",
		"date_format":          "how dates are written, like DD/MM/YYYY",
		"decimal_separator":    "the mark before a number's fraction: . or ,",
	},
	"Destination": {
		"type":                    "the kind of destination",
		"request_template":        "the request that delivers records",
		"delete_template":         "the request that delivers deletes",
		"record_schema":           "the JSON Schema that each record must fit, inline or a file's path",
		"secret":                  "the whsec_ secret that signs requests; a list while rotating",
		"signature":               "how requests are signed",
		"auth":                    "how requests get their token",
		"accept_statuses":         "further statuses that count as accepted",
		"reject_statuses":         "further statuses that count as rejections",
		"max_concurrency":         "the most requests in flight, over all streams",
		"max_records_per_minute":  "the most records a minute; 0 is no limit",
		"max_requests_per_minute": "the most requests a minute; 0 is no limit",
		"timeout":                 "the longest that one attempt may take",
		"max_size_per_batch":      "the most records in a batch",
		"max_bytes_per_batch":     "the most bytes in a batch, like 5MB",
		"format":                  "records inline as json, or a file behind a link",
		"ack_timeout":             "how long until records that are not acknowledged are owed again",
		"split_on_reject":         "whether a refused batch is halved until each bad record stands alone",
		"batch_body":              "the template of a batch's body, in place of the usual envelope",
		"response_acks":           "the expression that reads an answer as acknowledgements",
		"artifacts":               "the URL of the bucket for batch files",
		"artifact_ttl":            "how long a batch file and its link last",
		"credentials":             "the credentials of the artifacts bucket",
		"url":                     "the URL of the database to write to",
		"table":                   "the table to write to",
	},
	"Template": {
		"method":  "the HTTP method; POST if absent, and DELETE in delete_template",
		"uri":     "the URL to send to, which may be a template",
		"headers": "the templates of headers, by name",
		"body":    "the template of a record's body; the record as JSON if absent",
	},
	"Auth": {"oauth2": "the OAuth2 client credentials grant"},
	"OAuth2": {
		"token_url":     "the URL that gives out tokens",
		"client_id":     "the client's id",
		"client_secret": "the client's secret",
		"scopes":        "the scopes to ask for",
	},
	"Stream": {
		"dataset":            "the name of the dataset to send",
		"destination":        "the name of the destination to send to",
		"is_enabled":         "whether the stream loads",
		"filter":             "the expression that a record must meet to be sent",
		"mappings":           "the fields to send, each a column or an expression; every column if absent",
		"on_delete":          "what to do with a deleted record",
		"after":              "the streams that extract and load before this one",
		"auto_reset":         "whether a broken stream probes its destination and resumes by itself",
		"max_failed_records": "the number of failed records that halts a load",
	},
	"Mapping": {"expr": "the expression that gives the field's value"},
	"Alert": {
		"vendor":         "the form of the alert",
		"url":            "the URL to post to",
		"api_key":        "Datadog's API key, or PagerDuty's integration key",
		"secret":         "the whsec_ secret that signs alerts; a list while rotating",
		"signature":      "how alerts are signed",
		"events":         "the types of event to send, or patterns like load.*",
		"retry_schedule": "the waits between attempts",
		"timeout":        "the longest that one attempt may take",
	},
}
