package main

import (
	"fmt"
	"time"
)

// report prints a scenario's results as Markdown.
func report(s scenario, results []result) {
	fmt.Printf("\n### %s\n\n", s.title)
	fmt.Println("| Contender | Answered | Unanswered | Stale | Peak queries/s | Peak running | Peak waiting | p99 | Recovery |")
	fmt.Println("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
	var lagP99, lagMax time.Duration
	wrong := 0
	for _, r := range results {
		t := r.total()
		// Rounding down keeps 100% for those who answered everything.
		answered := float64(10000*(t.Requests-t.Unanswered)/t.Requests) / 100
		fmt.Printf("| %s | %.2f%% | %d | %d | %d | %d | %d | %s | %s |\n", r.Contender, answered, t.Unanswered, t.Stale,
			t.Queries, t.Running, t.Waiting, format(r.P99, time.Millisecond, "ms", "> 2 s"), formatRecovery(r))
		lagP99, lagMax, wrong = max(lagP99, r.LagP99), max(lagMax, r.LagMax), wrong+t.Wrong
	}
	fmt.Printf("\n%d requests each, %d wrong answers. Generator lag: p99 %d ms, worst %d ms.\n\n",
		results[0].total().Requests, wrong, lagP99.Milliseconds(), lagMax.Milliseconds())
	peer, found := bestPeer(results)
	for _, r := range results {
		if !r.Judged || !found {
			continue
		}
		verdict := "missed"
		if meetsTarget(r, peer, s.control) {
			verdict = "met"
		}
		fmt.Printf("- %s against %s: target %s. Unanswered %s, peak queries %s, recovery %s against %s.%s\n",
			r.Contender, peer.Contender, verdict, ratio(r.total().Unanswered, peer.total().Unanswered),
			ratio(r.total().Queries, peer.total().Queries), formatRecovery(r), formatRecovery(peer), r.Note)
	}
}

func formatRecovery(r result) string {
	return format(r.recovery(), time.Second, "s", fmt.Sprintf("> %d s", len(r.Timeline)-leadSeconds))
}

func format(d, unit time.Duration, symbol, ifNever string) string {
	if d == never {
		return ifNever
	}
	return fmt.Sprintf("%d %s", d.Round(unit)/unit, symbol)
}
