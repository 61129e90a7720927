package control

// Draft returns what a provider has left unfinished in the portal for a product, or nil.
func (t *Tx) Draft(provider, product string) []byte {
	return first(values[[]byte](t, `SELECT doc FROM waybill_drafts WHERE provider = $1 AND product = $2`, provider, product))
}

// PutDraft stores one, which is JSON.
func (t *Tx) PutDraft(provider, product string, doc []byte) {
	t.exec(`INSERT INTO waybill_drafts (provider, product, doc) VALUES ($1, $2, $3) ON CONFLICT (provider, product) DO UPDATE SET doc = $3`, provider, product, string(doc))
}
