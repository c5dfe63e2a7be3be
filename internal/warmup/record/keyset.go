package record

import "hash/maphash"

// RememberedKeys is the number of keys among which a repeat is found. After that many, the search starts afresh.
const RememberedKeys = 1_500_000

var seed = maphash.MakeSeed()

// keySet is an open-addressed table of 64-bit hashes, at most 16 MiB. A map would take more than twice that.
type keySet struct {
	slots []uint64
	count int
}

// add reports whether key is new.
func (s *keySet) add(key []byte) bool {
	if s.count == RememberedKeys {
		s.clear()
	}
	if 4*s.count >= 3*len(s.slots) {
		old := s.slots
		s.slots, s.count = make([]uint64, max(1<<12, 8*len(old))), 0
		for _, hash := range old {
			if hash != 0 {
				s.insert(hash)
			}
		}
	}
	return s.insert(max(1, maphash.Bytes(seed, key)))
}

func (s *keySet) insert(hash uint64) bool {
	mask := uint64(len(s.slots) - 1)
	for i := hash & mask; s.slots[i] != hash; i = (i + 1) & mask {
		if s.slots[i] == 0 {
			s.slots[i] = hash
			s.count++
			return true
		}
	}
	return false
}

func (s *keySet) clear() {
	clear(s.slots)
	s.count = 0
}
