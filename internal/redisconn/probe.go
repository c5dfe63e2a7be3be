package redisconn

import "github.com/redis/go-redis/v9"

// probeBuffer is far below go-redis's default, which is sized for bulk traffic.
const probeBuffer = 4 << 10

// Probe returns a client that is cheap enough to build for a few small questions to one node. It logs in with auth and
// selects no database. The caller closes it.
func (c Config) Probe(address string, auth Credentials) *redis.Client {
	options := c.options([]string{address}, auth).Simple()
	options.DB = 0
	options.PoolSize, options.PipelinePoolSize = 1, -1
	options.ReadBufferSize, options.WriteBufferSize = probeBuffer, probeBuffer
	return redis.NewClient(options)
}
