package config

// DeleteLimit is how many records one run may take as deleted.
type DeleteLimit struct {
	// Value is a count, or a percentage if IsShare.
	Value   float64
	IsShare bool
}

// shareFrom is the number of deletes from which a share applies.
const shareFrom = 10

// Exceeded reports whether deleting so many of a total is past the limit.
func (l DeleteLimit) Exceeded(deletes, total int64) bool {
	if l.IsShare {
		return deletes >= shareFrom && float64(deletes)*100 > l.Value*float64(total)
	}
	return float64(deletes) > l.Value
}
