package standing

import (
	"time"

	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/config/schedule"
	"github.com/waybill/waybill/internal/store/control"
)

// NextTime returns nil for no schedule. The config has checked that it parses.
func NextTime(spec string, d *config.Dataset, after time.Time) *time.Time {
	if spec == "" {
		return nil
	}
	parsed, err := schedule.Parse(spec, d.Timezone)
	if err != nil {
		return nil
	}
	return new(parsed.Next(after).UTC())
}

func schedulesOf(d *config.Dataset) string {
	return d.Schedule + "\n" + d.FullSchedule + "\n" + d.Timezone
}

// PlanTimes works out the next times of a dataset whose schedules have changed, and
// reports whether they had.
func PlanTimes(subject *control.Subject, d *config.Dataset, now time.Time) bool {
	if subject.Schedules == schedulesOf(d) {
		return false
	}
	subject.Schedules, subject.NextRun, subject.NextFull = schedulesOf(d), NextTime(d.Schedule, d, now), NextTime(d.FullSchedule, d, now)
	return true
}
