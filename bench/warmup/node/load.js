// The usual recipe: query every row, then set each with a random TTL. Pipelines of 1,000 are faster than one long one.
import Redis from 'ioredis'
import pg from 'pg'

const [dsn, address] = process.argv.slice(2)
const database = new pg.Client(dsn)
await database.connect()
const redis = new Redis(`redis://${address}`)

const { rows } = await database.query('SELECT * FROM products')
for (let start = 0; start < rows.length; start += 1000) {
  const pipeline = redis.pipeline()
  for (const row of rows.slice(start, start + 1000)) {
    pipeline.set(`product:${row.id}`, JSON.stringify(row), 'EX', 3600 + Math.floor(Math.random() * 600))
  }
  await pipeline.exec()
}
await Promise.all([database.end(), redis.quit()])
