package clicklake

import (
	"context"
	"fmt"
	"maps"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

// tunable are the settings that the URL may change.
var tunable = clickhouse.Settings{
	"max_query_size":                     16 << 20,
	"max_bytes_before_external_group_by": 1 << 30,
	"max_bytes_before_external_sort":     1 << 30,
	"min_insert_block_size_bytes":        128 << 20,
	// Statements name record IDs, which the server's log would keep past an erasure.
	"log_queries": 0,
}

// pinned are those that the lake is wrong without, whatever a profile or the URL says.
var pinned = clickhouse.Settings{
	// Each of these can cut a result short with no error. The lake bounds its own.
	"limit": 0, "offset": 0, "max_result_rows": 0, "max_result_bytes": 0,
	"max_rows_in_set": 0, "max_bytes_in_set": 0, "max_rows_in_join": 0, "max_bytes_in_join": 0,
	"max_rows_in_distinct": 0, "max_bytes_in_distinct": 0, "max_rows_to_group_by": 0, "max_rows_to_sort": 0, "max_bytes_to_sort": 0,
	// Limits on work are the operator's to set, but must fail the statement.
	"read_overflow_mode": "throw", "read_overflow_mode_leaf": "throw", "timeout_overflow_mode": "throw",
	// An insert is stored before it is published, and a read sees what is stored now.
	"async_insert": 0, "insert_deduplicate": 0, "use_query_cache": 0, "final": 0,
	// What is absent reads as empty, a count of nothing is 0, and a result has only its rows.
	"join_use_nulls": 0, "join_default_strictness": "ALL", "aggregate_functions_null_for_empty": 0,
	"empty_result_for_aggregation_by_empty_set": 0, "extremes": 0,
	"allow_experimental_analyzer": 1, "prefer_column_name_to_alias": 0, "enable_global_with_statement": 1,
	// A page leaves out large values before it is sorted, and not after.
	"query_plan_execute_functions_after_sorting": 0,
}

// ofReplicas make an insert wait for a majority, and a replica without it refuse
// to be read. That holds only if such inserts take turns.
var ofReplicas = clickhouse.Settings{"insert_quorum": "auto", "insert_quorum_parallel": 0, "select_sequential_consistency": 1}

func settingsFor(fromURL clickhouse.Settings, replicated bool) clickhouse.Settings {
	settings := maps.Clone(tunable)
	maps.Copy(settings, fromURL)
	delete(settings, "enable_analyzer") // Another name of one that is pinned.
	maps.Copy(settings, pinned)
	if replicated {
		maps.Copy(settings, ofReplicas)
	}
	return settings
}

// The oldest ClickHouse that the lake takes.
const leastYear, leastMonth = 24, 4

// checkServer refuses an older server, and one that is told to act as one. It
// runs before any setting is pinned, since such a server may not know them all.
func checkServer(ctx context.Context, e *engine) error {
	return e.query(ctx, `SELECT version(), (SELECT any(value) FROM system.settings WHERE name = 'compatibility')`, func(rows driver.Rows) error {
		var version string
		var compatibility *string
		if err := rows.Scan(&version, &compatibility); err != nil {
			return err
		}
		if tooOld(version) {
			return fmt.Errorf("the lake needs ClickHouse %d.%d or later, and the server is %s", leastYear, leastMonth, version)
		}
		if compatibility != nil && tooOld(*compatibility) {
			return fmt.Errorf("the lake needs ClickHouse %d.%d or later, and the setting compatibility makes the server act as %s; "+
				"raise it or remove it, in the URL or in the user's profile", leastYear, leastMonth, *compatibility)
		}
		return nil
	})
}

func tooOld(version string) bool {
	var year, month int
	_, err := fmt.Sscanf(version, "%d.%d", &year, &month)
	return err == nil && (year < leastYear || year == leastYear && month < leastMonth)
}
