// Package config reads and checks Waybill's YAML. A Config that Load returns
// is complete: defaults are filled in, paths are absolute, and every name
// that one resource gives of another exists.
//
// The reader and the JSON Schema both follow these tags:
//
//	default   the value of an absent key
//	required  the key must be given
//	enum      the values allowed
//	min       "1" refuses zero; no number or duration may be negative
//	for       the kinds of resource that take the key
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
	Retention    time.Duration           `yaml:"retention" default:"720h" min:"1"`
	Server       Server                  `yaml:"server"`
	Sources      map[string]*Source      `yaml:"sources"`
	Datasets     map[string]*Dataset     `yaml:"datasets"`
	Destinations map[string]*Destination `yaml:"destinations"`
	Streams      map[string]*Stream      `yaml:"streams"`
	Alerts       map[string]*Alert       `yaml:"alerts"`

	// Warnings are what is allowed but unlikely to be meant.
	Warnings []Problem `yaml:"-"`

	root      *node
	streamsOf map[string][]*Stream
	redactor  *redactor
}

// State is a folder, or the two databases of a cluster.
type State struct {
	// Dir is empty for a cluster.
	Dir        string `yaml:"-"`
	Postgres   Secret `yaml:"postgres"`
	ClickHouse Secret `yaml:"clickhouse"`
	// Replicated makes the lake's tables ReplicatedMergeTree.
	Replicated bool `yaml:"replicated"`
	// Lease is how long a silent node keeps its work.
	Lease time.Duration `yaml:"lease" default:"20s"`
}

// Server configures waybill serve.
type Server struct {
	Listen string `yaml:"listen" default:"127.0.0.1:8470"`
	APIKey Secret `yaml:"api_key"`
	// PublicURL has no trailing slash. It stays empty if it is not given,
	// since its default is the address that the server comes to listen on.
	PublicURL string `yaml:"public_url"`
	// MaxConcurrentRuns bounds a process's extracts, and apart from them its
	// loads into any one destination.
	MaxConcurrentRuns int `yaml:"max_concurrent_runs" default:"4" min:"1"`
	// DrainTimeout is how long runs may go on after SIGTERM.
	DrainTimeout time.Duration `yaml:"drain_timeout" default:"30s"`
}

// Source is a database or a place that holds files.
type Source struct {
	Name        string      `yaml:"-"`
	Vendor      Vendor      `yaml:"vendor" required:"true" enum:"postgres,mysql,clickhouse,sqlite,files"`
	URL         Secret      `yaml:"url" required:"true"`
	ProviderID  string      `yaml:"provider_id"`
	Credentials Credentials `yaml:"credentials" for:"files"`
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
	AccessKeyID     string `yaml:"access_key_id" for:"s3"`
	SecretAccessKey Secret `yaml:"secret_access_key" for:"s3"`
	SessionToken    Secret `yaml:"session_token" for:"s3"`

	ServiceAccountJSON Secret `yaml:"service_account_json" for:"gs"`

	AccountName string `yaml:"account_name" for:"azblob"`
	AccountKey  Secret `yaml:"account_key" for:"azblob"`

	Password   Secret `yaml:"password" for:"sftp"`
	PrivateKey Secret `yaml:"private_key" for:"sftp"`
	Passphrase Secret `yaml:"passphrase" for:"sftp"`
	// HostKey is the server's public key, or its SHA256: fingerprint.
	HostKey    string `yaml:"host_key" for:"sftp"`
	KnownHosts string `yaml:"known_hosts" for:"sftp"`
}

// Dataset is a set of records with a primary key.
type Dataset struct {
	Name   string `yaml:"-"`
	Source string `yaml:"source" required:"true"`
	Table  string `yaml:"table" for:"database"`
	SQL    string `yaml:"sql" for:"database"`
	Glob   string `yaml:"glob" for:"files"`
	// Type is dimension or fact.
	Type string `yaml:"type" default:"dimension" enum:"dimension,fact"`

	PrimaryKey         Names                   `yaml:"primary_key_column" required:"true"`
	LastModifiedColumn string                  `yaml:"last_modified_column"`
	CreatedAtColumn    string                  `yaml:"created_at_column"`
	Lookback           time.Duration           `yaml:"lookback" default:"5m"`
	IsDeletedColumn    string                  `yaml:"is_deleted_column"`
	DetectDeletes      bool                    `yaml:"detect_deletes"`
	MaxDeletes         DeleteLimit             `yaml:"max_deletes" default:"50%"`
	Columns            map[string]schemas.Type `yaml:"columns" enum:"string,integer,number,boolean,date,timestamp,json"`

	Schedule         string        `yaml:"schedule"`
	FullSchedule     string        `yaml:"full_schedule"`
	Timezone         string        `yaml:"timezone" default:"UTC"`
	Timeout          time.Duration `yaml:"timeout" default:"6h" min:"1"`
	MaxFailedRecords int           `yaml:"max_failed_records" default:"100" min:"1"`

	// Files is all or latest.
	Files      string `yaml:"files" for:"files" default:"all" enum:"all,latest"`
	AllowEmpty bool   `yaml:"allow_empty" for:"files"`
	// Format is csv, jsonl, json, parquet or xlsx; empty goes by file name.
	Format           string `yaml:"format" for:"files" enum:"csv,jsonl,json,parquet,xlsx"`
	Separator        string `yaml:"separator" for:"files"`
	Sheet            string `yaml:"sheet" for:"files"`
	Encoding         string `yaml:"encoding" for:"files"`
	DateFormat       string `yaml:"date_format"`
	DecimalSeparator string `yaml:"decimal_separator"`
}

// Names is one name or a list of them.
type Names []string

// Destination is an endpoint or a table that records are delivered to.
type Destination struct {
	Name string          `yaml:"-"`
	Type DestinationType `yaml:"type" required:"true" enum:"webhook_record,webhook_batch,clickhouse,postgres"`

	RequestTemplate Template  `yaml:"request_template" for:"webhook"`
	DeleteTemplate  *Template `yaml:"delete_template" for:"webhook"`
	// RecordSchema is the schema as JSON, wherever it was written.
	RecordSchema json.RawMessage `yaml:"record_schema"`
	// Secrets sign requests; there are several while one is being rotated.
	Secrets []Secret `yaml:"secret" for:"webhook"`
	// Signature is standard, prequel or none.
	Signature      string `yaml:"signature" for:"webhook" enum:"standard,prequel,none"`
	Auth           Auth   `yaml:"auth" for:"webhook"`
	AcceptStatuses []int  `yaml:"accept_statuses" for:"webhook"`
	RejectStatuses []int  `yaml:"reject_statuses" for:"webhook"`

	MaxConcurrency       int           `yaml:"max_concurrency" default:"4" min:"1"`
	MaxRecordsPerMinute  int           `yaml:"max_records_per_minute"`
	MaxRequestsPerMinute int           `yaml:"max_requests_per_minute"`
	Timeout              time.Duration `yaml:"timeout" default:"30s" min:"1"`

	MaxSizePerBatch  int      `yaml:"max_size_per_batch" for:"webhook_batch,database" min:"1"`
	MaxBytesPerBatch ByteSize `yaml:"max_bytes_per_batch" for:"webhook_batch,database"`
	// Format is json, jsonl, csv or parquet.
	Format        string        `yaml:"format" for:"webhook_batch" default:"json" enum:"json,jsonl,csv,parquet"`
	AckTimeout    time.Duration `yaml:"ack_timeout" for:"webhook_batch"`
	SplitOnReject bool          `yaml:"split_on_reject" for:"webhook_batch"`
	BatchBody     string        `yaml:"batch_body" for:"webhook_batch"`
	ResponseAcks  string        `yaml:"response_acks" for:"webhook_batch"`

	// Artifacts is the bucket for batch files; without it the server keeps them.
	Artifacts   Secret        `yaml:"artifacts" for:"webhook_batch"`
	ArtifactTTL time.Duration `yaml:"artifact_ttl" for:"webhook_batch" default:"24h" min:"1"`
	Credentials Credentials   `yaml:"credentials" for:"webhook_batch"`

	URL   Secret `yaml:"url" for:"database"`
	Table string `yaml:"table" for:"database"`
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
	TokenURL     string   `yaml:"token_url" required:"true"`
	ClientID     string   `yaml:"client_id" required:"true"`
	ClientSecret Secret   `yaml:"client_secret" required:"true"`
	Scopes       []string `yaml:"scopes"`
}

// Stream joins a dataset to a destination.
type Stream struct {
	Name        string             `yaml:"-"`
	Dataset     string             `yaml:"dataset" required:"true"`
	Destination string             `yaml:"destination" required:"true"`
	IsEnabled   bool               `yaml:"is_enabled" default:"true"`
	Filter      string             `yaml:"filter"`
	Mappings    map[string]Mapping `yaml:"mappings"`
	// OnDelete is send or skip.
	OnDelete         string   `yaml:"on_delete" enum:"send,skip"`
	After            []string `yaml:"after"`
	AutoReset        bool     `yaml:"auto_reset"`
	MaxFailedRecords int      `yaml:"max_failed_records" default:"100" min:"1"`
}

// Mapping makes one field of the output: a copy of a column, or an expression.
type Mapping struct {
	Column string `yaml:"-" json:"column,omitempty"`
	Expr   string `yaml:"expr" required:"true" json:"expr,omitempty"`
}

// Alert is an endpoint that is told of events.
type Alert struct {
	Name string `yaml:"-"`
	// Vendor is generic_post, slack, pagerduty or datadog.
	Vendor        string          `yaml:"vendor" default:"generic_post" enum:"generic_post,slack,pagerduty,datadog"`
	URL           Secret          `yaml:"url"`
	APIKey        Secret          `yaml:"api_key" for:"pagerduty,datadog"`
	Secrets       []Secret        `yaml:"secret"`
	Signature     string          `yaml:"signature" enum:"standard,prequel,none"`
	Events        []string        `yaml:"events"`
	RetrySchedule []time.Duration `yaml:"retry_schedule" default:"10s,30s,2m,10m,1h,6h" min:"1"`
	Timeout       time.Duration   `yaml:"timeout" default:"10s" min:"1"`
}
