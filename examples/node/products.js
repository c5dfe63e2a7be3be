// Prints the product for each id on standard input, reading through Redis with the TTLs of a Snowfence policy.
//
//   seq 3 | REDIS_URL=redis://localhost POLICY_FILE=policy.json node products.js
import { createInterface } from "node:readline";
import Redis from "ioredis";
import { randomTtlMs, watchPolicy } from "./policy.js";

const { REDIS_URL, POLICY_FILE } = process.env;
if (!REDIS_URL || !POLICY_FILE) {
  console.error("set REDIS_URL and POLICY_FILE");
  process.exit(2);
}
const policy = watchPolicy(POLICY_FILE);
const redis = new Redis(REDIS_URL);

// Your database query goes here.
async function loadProduct(id) {
  return { id, name: `Product ${id}` };
}

async function getProduct(id) {
  const key = policy().keyPrefix + id;
  const cached = await redis.get(key);
  if (cached !== null) return JSON.parse(cached);
  const product = await loadProduct(id);
  // NX leaves a value that somebody stored during the load.
  await redis.set(key, JSON.stringify(product), "PX", randomTtlMs(policy()), "NX");
  return product;
}

for await (const line of createInterface({ input: process.stdin })) {
  if (/^\d{1,15}$/.test(line.trim())) {
    console.log(JSON.stringify(await getProduct(Number(line))));
  } else if (line.trim() !== "") {
    console.error("an id is a whole number of up to 15 digits");
    process.exitCode = 1;
  }
}
await redis.quit();
