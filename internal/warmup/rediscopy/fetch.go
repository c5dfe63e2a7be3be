package rediscopy

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/snowfence/snowfence/internal/warmup/source"
)

// fetch reads as many of the measured keys as fit in page.
func (r *reader) fetch(ctx context.Context, page *source.Page) error {
	pipe := r.conn.Pipeline()
	var pending []func() *source.Entry
	for room := int64(source.PageBytes - page.Size()); room > 0 && len(r.measured) > 0; r.measured = r.measured[1:] {
		pending = append(pending, queueRead(ctx, pipe, r.measured[0]))
		room -= r.measured[0].bytes + int64(len(r.measured[0].name))
	}
	if err := exec(ctx, pipe); err != nil {
		return err
	}
	for _, result := range pending {
		switch entry := result(); {
		case entry == nil:
			page.SkipRow()
		case dataBytes(entry) > source.MaxValueBytes:
			page.FailRow(tooLarge(entry.Type))
		default:
			page.AddEntry(entry)
		}
	}
	return nil
}

// dataBytes lets an entry that is too large be dropped here, before the warm-up makes a copy of it.
func dataBytes(entry *source.Entry) (size int) {
	for _, item := range entry.Items {
		size += len(item)
	}
	return size
}

// queueRead queues the commands that read k. What it returns gives the entry once they have run, or nil if the key has
// gone since it was measured.
func queueRead(ctx context.Context, pipe redis.Pipeliner, k key) func() *source.Entry {
	var reply *redis.StringSliceCmd
	switch k.kind {
	case source.String:
		value := pipe.Get(ctx, k.name)
		return func() *source.Entry {
			if value.Err() != nil {
				return nil
			}
			return &source.Entry{Key: k.name, Type: k.kind, Items: []string{value.Val()}}
		}
	case source.Stream:
		// In this order, the last id is never before the last message.
		messages, info := pipe.Do(ctx, "xrange", k.name, "-", "+"), pipe.Do(ctx, "xinfo", "stream", k.name)
		return func() *source.Entry { return streamEntry(k.name, messages, info) }
	case source.Hash:
		reply = redis.NewStringSliceCmd(ctx, "hgetall", k.name)
	case source.List:
		reply = redis.NewStringSliceCmd(ctx, "lrange", k.name, 0, -1)
	case source.Set:
		reply = redis.NewStringSliceCmd(ctx, "smembers", k.name)
	case source.SortedSet:
		reply = redis.NewStringSliceCmd(ctx, "zrange", k.name, 0, -1, "withscores")
	}
	_ = pipe.Process(ctx, reply) // only queues it
	return func() *source.Entry {
		items := reply.Val()
		if len(items) == 0 {
			return nil
		}
		for i := 0; k.kind == source.SortedSet && i+1 < len(items); i += 2 {
			items[i], items[i+1] = items[i+1], items[i]
		}
		return &source.Entry{Key: k.name, Type: k.kind, Items: items}
	}
}

// streamEntry takes the raw replies, since go-redis would put a message's fields in a map and lose their order and repeats.
func streamEntry(name string, messages, info *redis.Cmd) *source.Entry {
	if messages.Err() != nil || info.Err() != nil {
		return nil
	}
	entry := &source.Entry{Key: name, Type: source.Stream}
	for _, message := range list(messages.Val()) {
		if parts := list(message); len(parts) == 2 {
			fields := list(parts[1])
			texts := make([]string, len(fields))
			for i, field := range fields {
				texts[i] = text(field)
			}
			entry.Messages = append(entry.Messages, source.Message{ID: text(parts[0]), Fields: texts})
		}
	}
	for facts := list(info.Val()); len(facts) >= 2; facts = facts[2:] {
		if text(facts[0]) == "last-generated-id" {
			entry.LastID = text(facts[1])
		}
	}
	return entry
}

func list(reply any) []any {
	items, _ := reply.([]any)
	return items
}

func text(reply any) string {
	s, _ := reply.(string)
	return s
}
