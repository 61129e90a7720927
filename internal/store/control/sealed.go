package control

// Owner is what a source's credentials are sealed to.
func (r *Resource) Owner() string { return r.Provider + "\x00" + r.Key }
