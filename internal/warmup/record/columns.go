package record

// KeyColumns returns the columns that the key names. NewEncoder is what refuses a key that is not a valid template.
func (m Mapping) KeyColumns() []string {
	t, _ := parseTemplate(m.Key)
	return t.columns
}
