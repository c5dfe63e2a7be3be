package policy

// Share returns one consumer's part of the budget. Each limit is divided by Consumers and rounded down, but not below one,
// so the fleet stays within the budget unless it has more consumers than the budget has room for.
func (p Policy) Share() Origin {
	share, consumers := p.Origin, max(1, p.Consumers)
	share.MaxConcurrent = max(1, share.MaxConcurrent/consumers)
	if share.MaxPerSecond > 0 {
		share.MaxPerSecond = max(1, share.MaxPerSecond/consumers)
	}
	return share
}
