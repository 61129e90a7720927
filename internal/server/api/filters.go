package api

// OfProvider narrows a list to one provider.
type OfProvider struct {
	ProviderID string `query:"provider_id"`
}

// filters marks the routes that refuse an unknown parameter: a misspelt filter
// would otherwise give the whole list.
func (*OfProvider) filters() {}

// Named narrows a list to some datasets and streams.
type Named struct {
	OfProvider
	Names []string `query:"name,explode" maxItems:"500" doc:"Datasets and streams; may be repeated"`
}

// During narrows a list to a period.
type During struct {
	Since string `query:"since" doc:"An RFC 3339 time, a date in UTC, or how long ago: 36h, 7d"`
	Until string `query:"until" doc:"Like since. What happened at that very time is left out."`
}

// pagedOfProvider is a list that can be narrowed to a provider alone.
type pagedOfProvider struct {
	Paging
	OfProvider
}
