package clickhouse

import (
	"context"
	"maps"

	"github.com/ClickHouse/clickhouse-go/v2"
)

// pinned are the settings that a user's profile must not decide, by the major
// version from which every server knows them.
var pinned = map[uint64]clickhouse.Settings{
	// A table's definition is read whole.
	0: {"max_result_rows": 0, "max_result_bytes": 0, "empty_result_for_aggregation_by_empty_set": 0},
	firstModern: {
		"limit": 0, "offset": 0, "aggregate_functions_null_for_empty": 0,
		// An answer means that all the rows are stored.
		"async_insert": 0, "read_overflow_mode": "throw", "timeout_overflow_mode": "throw",
		// A new table's columns have the types that it names.
		"data_type_default_nullable": 0,
	},
	24: {"use_query_cache": 0},
}

// pin returns a context whose statements carry the settings for a server's major version.
func pin(ctx context.Context, major uint64) context.Context {
	settings := clickhouse.Settings{}
	for since, some := range pinned {
		if major >= since {
			maps.Copy(settings, some)
		}
	}
	return clickhouse.Context(ctx, clickhouse.WithSettings(settings))
}
