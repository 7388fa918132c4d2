package drain

// A Secret is an option that must stay out of errors, logs and the output of check.
// It prints as "(not shown)"; string(secret) is its text.
type Secret string

func (Secret) String() string { return "(not shown)" }

// GoString hides the text from %#v too.
func (s Secret) GoString() string { return s.String() }

// MarshalText hides the text from JSON, and so from a log's fields and a step's saved record.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }
