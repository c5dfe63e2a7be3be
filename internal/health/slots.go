package health

import (
	"math/bits"
	"strconv"
	"strings"

	"github.com/snowfence/snowfence/internal/redisconn"
	"github.com/snowfence/snowfence/internal/sidekey"
)

// maxRanges is how many ranges a slot set prints. A much resharded cluster can have thousands.
const maxRanges = 8

// slotSet is a set of cluster slots.
type slotSet [sidekey.Slots / 64]uint64

var allSlots = slotsOf([]redisconn.SlotRange{{First: 0, Last: sidekey.Slots - 1}})

func slotsOf(ranges []redisconn.SlotRange) *slotSet {
	var set slotSet
	for _, r := range ranges {
		for slot := max(r.First, 0); slot <= min(r.Last, sidekey.Slots-1); slot++ {
			set[slot/64] |= 1 << (slot % 64)
		}
	}
	return &set
}

func (s *slotSet) has(slot int) bool { return slot < sidekey.Slots && s[slot/64]&(1<<(slot%64)) != 0 }

func (s *slotSet) empty() bool { return *s == slotSet{} }

func (s *slotSet) add(other *slotSet) {
	for i := range s {
		s[i] |= other[i]
	}
}

func (s *slotSet) without(other *slotSet) *slotSet {
	rest := *s
	for i := range rest {
		rest[i] &^= other[i]
	}
	return &rest
}

func (s *slotSet) count() (n int) {
	for _, word := range s {
		n += bits.OnesCount64(word)
	}
	return n
}

// first returns the lowest slot, or the number of slots if there is none.
func (s *slotSet) first() int {
	for i, word := range s {
		if word != 0 {
			return i*64 + bits.TrailingZeros64(word)
		}
	}
	return sidekey.Slots
}

// String gives the set as in "0-5460,6000".
func (s *slotSet) String() string {
	var ranges []string
	for slot := s.first(); slot < sidekey.Slots; slot++ {
		if !s.has(slot) {
			continue
		}
		if len(ranges) == maxRanges {
			ranges = append(ranges, "...")
			break
		}
		text := strconv.Itoa(slot)
		if s.has(slot + 1) {
			for s.has(slot + 1) {
				slot++
			}
			text += "-" + strconv.Itoa(slot)
		}
		ranges = append(ranges, text)
	}
	return strings.Join(ranges, ",")
}
