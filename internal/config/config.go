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
//	doc       what the key holds, for editors and for the error when it is missing
package config

import (
	"time"

	"github.com/waybill/waybill/internal/config/secret"
)

// Config is one file, or a folder of them merged.
type Config struct {
	// Dir is where relative paths start.
	Dir string `yaml:"-"`

	State        State                   `yaml:"state" doc:"the folder that holds the state, or the two databases of a cluster"`
	Retention    time.Duration           `yaml:"retention" default:"720h" min:"1" doc:"how long runs and events are kept"`
	Server       Server                  `yaml:"server" doc:"the settings of waybill serve"`
	Sources      map[string]*Source      `yaml:"sources" doc:"the databases and places to read from, by name"`
	Datasets     map[string]*Dataset     `yaml:"datasets" doc:"the sets of records to extract, by name"`
	Destinations map[string]*Destination `yaml:"destinations" doc:"the endpoints and tables to deliver to, by name"`
	Streams      map[string]*Stream      `yaml:"streams" doc:"the joins of a dataset to a destination, by name"`
	Alerts       map[string]*Alert       `yaml:"alerts" doc:"the endpoints to tell of events, by name"`

	// Warnings are what is allowed but unlikely to be meant.
	Warnings []Problem `yaml:"-"`

	root      *node
	streamsOf map[string][]*Stream
	redactor  *secret.Redactor
}

// State is a folder, or the two databases of a cluster.
type State struct {
	// Dir is empty for a cluster.
	Dir        string `yaml:"-"`
	Postgres   Secret `yaml:"postgres" doc:"the URL of the database for runs, events and jobs"`
	ClickHouse Secret `yaml:"clickhouse" doc:"the URL of the database for the lake"`
	// Replicated makes the lake's tables ReplicatedMergeTree.
	Replicated bool `yaml:"replicated" doc:"whether the lake's tables are replicated"`
	// Lease is how long a silent node keeps its work.
	Lease time.Duration `yaml:"lease" default:"20s" doc:"how long a silent node keeps its work, from 2s to 5m"`
}

// Server configures waybill serve.
type Server struct {
	Listen string `yaml:"listen" default:"127.0.0.1:8470" doc:"the host and port to listen on"`
	APIKey Secret `yaml:"api_key" doc:"the key of the API and the console; generated if absent"`
	// PublicURL has no trailing slash. It stays empty if it is not given,
	// since its default is the address that the server comes to listen on.
	PublicURL string `yaml:"public_url" doc:"the URL by which receivers reach this server"`
	// MaxConcurrentRuns bounds a process's extracts, and apart from them its
	// loads into any one destination.
	MaxConcurrentRuns int `yaml:"max_concurrent_runs" default:"4" min:"1" doc:"the most extracts at once, and the most loads into one destination"`
	// DrainTimeout is how long runs may go on after SIGTERM.
	DrainTimeout time.Duration `yaml:"drain_timeout" default:"30s" doc:"how long runs may go on after SIGTERM"`
}
