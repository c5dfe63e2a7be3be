package cache_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/snowfence/snowfence/cache"
)

type Embedded struct{ Colour string }

type everything struct {
	Embedded
	ID      int64           `json:"id"`
	Small   int8            `json:"small"`
	Quoted  int             `json:"quoted,string"`
	Price   float64         `json:"price"`
	Exact   json.Number     `json:"exact"`
	Name    *string         `json:"name"`
	At      time.Time       `json:"at"`
	Blob    []byte          `json:"blob"`
	Tags    []string        `json:"tags"`
	Sizes   map[int]bool    `json:"sizes"`
	Raw     json.RawMessage `json:"raw"`
	Any     any             `json:"any"`
	Ignored string          `json:"-"`
}

func TestJSONDecodesAsTheStandardLibraryDoes(t *testing.T) {
	names := strings.Fields("Colour colour id ID small quoted price exact name at blob tags sizes raw any Ignored unknown")
	values := strings.Fields(`null true 0 -0 7 300 -1.50 1e3 1e999 9007199254740993 9223372036854775808 "7" "" "\u00e9\n\ud83d\ude00" "\ud83d" ` +
		`"aGk=" "2026-03-04T05:06:07.5+00:00" "2026-03-04T05:06:07" [] ["a",null] {} {"1":true} {"a":[1,{"b":2.5}]} 01 "open tru`)
	rapid.Check(t, func(t *rapid.T) {
		var members []string
		for _, name := range rapid.SliceOfNDistinct(rapid.SampledFrom(names), 0, 3, strings.ToLower).Draw(t, "names") {
			members = append(members, `"`+name+`":`+rapid.SampledFrom(values).Draw(t, name))
		}
		data := []byte("{" + strings.Join(members, ",") + "}")
		var want everything
		wantErr := json.Unmarshal(data, &want)
		got, err := cache.JSON[everything]{}.Decode(data)
		if (err == nil) != (wantErr == nil) || err == nil && !cmp.Equal(want, got) {
			t.Fatalf("%s: got %v, want %v\n%s", data, err, wantErr, cmp.Diff(want, got))
		}
	})
}

func TestJSONRefusesEndlessNesting(t *testing.T) {
	if _, err := (cache.JSON[any]{}).Decode([]byte(strings.Repeat("[", 20<<20))); err == nil {
		t.Error("got no error")
	}
}
