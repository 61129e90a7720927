// Package config reads and checks Waybill's YAML. A Config that Load returns
// is complete: defaults are filled in, paths are absolute, and every name
// that one resource gives of another exists.
package config

import (
	"encoding/json"
	"time"

	"github.com/waybill/waybill/schemas"
)

// Config is one file, or a folder of them merged.
type Config struct {
	// Dir is where relative paths start.
	Dir string `yaml:"-"`

	State        State                   `yaml:"state"`
	Retention    time.Duration           `yaml:"retention"`
	Server       Server                  `yaml:"server"`
	Sources      map[string]*Source      `yaml:"sources"`
	Datasets     map[string]*Dataset     `yaml:"datasets"`
	Destinations map[string]*Destination `yaml:"destinations"`
	Streams      map[string]*Stream      `yaml:"streams"`
	Alerts       map[string]*Alert       `yaml:"alerts"`
}

// State is a folder, or the two databases of a cluster.
type State struct {
	// Dir is empty for a cluster.
	Dir        string `yaml:"-"`
	Postgres   Secret `yaml:"postgres"`
	ClickHouse Secret `yaml:"clickhouse"`
	// Replicated makes the lake's tables ReplicatedMergeTree.
	Replicated bool `yaml:"replicated"`
}

// Server configures waybill serve.
type Server struct {
	Listen string `yaml:"listen"`
	APIKey Secret `yaml:"api_key"`
	// PublicURL has no trailing slash. It stays empty if it is not given,
	// since its default is the address that the server comes to listen on.
	PublicURL string `yaml:"public_url"`
	// MaxConcurrentRuns bounds a process's extracts, and apart from them its
	// loads into any one destination.
	MaxConcurrentRuns int `yaml:"max_concurrent_runs"`
	// DrainTimeout is how long runs may go on after SIGTERM.
	DrainTimeout time.Duration `yaml:"drain_timeout"`
}

// Source is a database or a place that holds files.
type Source struct {
	Name        string      `yaml:"-"`
	Vendor      Vendor      `yaml:"vendor"`
	URL         Secret      `yaml:"url"`
	ProviderID  string      `yaml:"provider_id"`
	Credentials Credentials `yaml:"credentials"`
}

// Vendor is a kind of source.
type Vendor string

// The kinds of source.
const (
	Postgres   Vendor = "postgres"
	MySQL      Vendor = "mysql"
	ClickHouse Vendor = "clickhouse"
	SQLite     Vendor = "sqlite"
	Files      Vendor = "files"
)

// Credentials open a bucket or an SFTP server. Without them, each service's
// usual environment is used.
type Credentials struct {
	AccessKeyID     string `yaml:"access_key_id"`
	SecretAccessKey Secret `yaml:"secret_access_key"`
	SessionToken    Secret `yaml:"session_token"`

	ServiceAccountJSON Secret `yaml:"service_account_json"`

	AccountName string `yaml:"account_name"`
	AccountKey  Secret `yaml:"account_key"`

	Password   Secret `yaml:"password"`
	PrivateKey Secret `yaml:"private_key"`
	Passphrase Secret `yaml:"passphrase"`
	// HostKey is the server's public key, or its SHA256: fingerprint.
	HostKey    string `yaml:"host_key"`
	KnownHosts string `yaml:"known_hosts"`
}

// Dataset is a set of records with a primary key.
type Dataset struct {
	Name   string `yaml:"-"`
	Source string `yaml:"source"`
	Table  string `yaml:"table"`
	SQL    string `yaml:"sql"`
	Glob   string `yaml:"glob"`
	// Type is dimension or fact.
	Type string `yaml:"type"`

	PrimaryKey         Names                   `yaml:"primary_key_column"`
	LastModifiedColumn string                  `yaml:"last_modified_column"`
	CreatedAtColumn    string                  `yaml:"created_at_column"`
	Lookback           time.Duration           `yaml:"lookback"`
	IsDeletedColumn    string                  `yaml:"is_deleted_column"`
	DetectDeletes      bool                    `yaml:"detect_deletes"`
	MaxDeletes         DeleteLimit             `yaml:"max_deletes"`
	Columns            map[string]schemas.Type `yaml:"columns"`

	Schedule         string        `yaml:"schedule"`
	FullSchedule     string        `yaml:"full_schedule"`
	Timezone         string        `yaml:"timezone"`
	Timeout          time.Duration `yaml:"timeout"`
	MaxFailedRecords int           `yaml:"max_failed_records"`

	// Files is all or latest.
	Files      string `yaml:"files"`
	AllowEmpty bool   `yaml:"allow_empty"`
	// Format is csv, jsonl, json, parquet or xlsx; empty goes by file name.
	Format           string `yaml:"format"`
	Separator        string `yaml:"separator"`
	Sheet            string `yaml:"sheet"`
	Encoding         string `yaml:"encoding"`
	DateFormat       string `yaml:"date_format"`
	DecimalSeparator string `yaml:"decimal_separator"`
}

// Names is one name or a list of them.
type Names []string

// Destination is an endpoint or a table that records are delivered to.
type Destination struct {
	Name string          `yaml:"-"`
	Type DestinationType `yaml:"type"`

	RequestTemplate Template  `yaml:"request_template"`
	DeleteTemplate  *Template `yaml:"delete_template"`
	// RecordSchema is the schema as JSON, wherever it was written.
	RecordSchema json.RawMessage `yaml:"record_schema"`
	// Secrets sign requests; there are several while one is being rotated.
	Secrets []Secret `yaml:"secret"`
	// Signature is standard, prequel or none.
	Signature      string `yaml:"signature"`
	Auth           Auth   `yaml:"auth"`
	AcceptStatuses []int  `yaml:"accept_statuses"`
	RejectStatuses []int  `yaml:"reject_statuses"`

	MaxConcurrency       int           `yaml:"max_concurrency"`
	MaxRecordsPerMinute  int           `yaml:"max_records_per_minute"`
	MaxRequestsPerMinute int           `yaml:"max_requests_per_minute"`
	Timeout              time.Duration `yaml:"timeout"`

	MaxSizePerBatch  int      `yaml:"max_size_per_batch"`
	MaxBytesPerBatch ByteSize `yaml:"max_bytes_per_batch"`
	// Format is json, jsonl, csv or parquet.
	Format        string        `yaml:"format"`
	AckTimeout    time.Duration `yaml:"ack_timeout"`
	SplitOnReject bool          `yaml:"split_on_reject"`
	BatchBody     string        `yaml:"batch_body"`
	ResponseAcks  string        `yaml:"response_acks"`

	// Artifacts is the bucket for batch files; without it the server keeps them.
	Artifacts   Secret        `yaml:"artifacts"`
	ArtifactTTL time.Duration `yaml:"artifact_ttl"`
	Credentials Credentials   `yaml:"credentials"`

	URL   Secret `yaml:"url"`
	Table string `yaml:"table"`
}

// DestinationType is a kind of destination.
type DestinationType string

// The kinds of destination.
const (
	WebhookRecord   DestinationType = "webhook_record"
	WebhookBatch    DestinationType = "webhook_batch"
	ClickHouseTable DestinationType = "clickhouse"
	PostgresTable   DestinationType = "postgres"
)

// ByteSize is a number of bytes, written like 5MB.
type ByteSize int64

// Template describes a request. Each part is a Go template.
type Template struct {
	Method  string            `yaml:"method"`
	URI     string            `yaml:"uri"`
	Headers map[string]string `yaml:"headers"`
	Body    string            `yaml:"body"`
}

// Auth says how a destination's requests get their token.
type Auth struct {
	OAuth2 *OAuth2 `yaml:"oauth2"`
}

// OAuth2 is the client credentials grant.
type OAuth2 struct {
	TokenURL     string   `yaml:"token_url"`
	ClientID     string   `yaml:"client_id"`
	ClientSecret Secret   `yaml:"client_secret"`
	Scopes       []string `yaml:"scopes"`
}

// Stream joins a dataset to a destination.
type Stream struct {
	Name        string             `yaml:"-"`
	Dataset     string             `yaml:"dataset"`
	Destination string             `yaml:"destination"`
	IsEnabled   bool               `yaml:"is_enabled"`
	Filter      string             `yaml:"filter"`
	Mappings    map[string]Mapping `yaml:"mappings"`
	// OnDelete is send or skip.
	OnDelete         string   `yaml:"on_delete"`
	After            []string `yaml:"after"`
	AutoReset        bool     `yaml:"auto_reset"`
	MaxFailedRecords int      `yaml:"max_failed_records"`
}

// Mapping makes one field of the output: a copy of a column, or an expression.
type Mapping struct {
	Column string `yaml:"-" json:"column,omitempty"`
	Expr   string `yaml:"expr" json:"expr,omitempty"`
}

// Alert is an endpoint that is told of events.
type Alert struct {
	Name string `yaml:"-"`
	// Vendor is generic_post, slack, pagerduty or datadog.
	Vendor        string          `yaml:"vendor"`
	URL           Secret          `yaml:"url"`
	APIKey        Secret          `yaml:"api_key"`
	Secrets       []Secret        `yaml:"secret"`
	Signature     string          `yaml:"signature"`
	Events        []string        `yaml:"events"`
	RetrySchedule []time.Duration `yaml:"retry_schedule"`
	Timeout       time.Duration   `yaml:"timeout"`
}
