import { readFileSync } from "node:fs";

// Returns a function that gives the current policy. The file must be valid at first; later, the last valid one is kept.
export function watchPolicy(path) {
  let policy = readPolicy(path);
  let reported;
  // Reading by name follows the kubelet's swap of a symbolic link, which fs.watch on the file would miss.
  setInterval(() => {
    try {
      policy = readPolicy(path);
      reported = undefined;
    } catch (error) {
      if (error.message !== reported) console.error(`keeping the last valid policy: ${error.message}`);
      reported = error.message;
    }
  }, 250).unref();
  return () => policy;
}

function readPolicy(path) {
  const text = new TextDecoder().decode(readFileSync(path));
  const { version, keyPrefix, ttlMs, jitterMs = 0, staleForMs = 0 } = JSON.parse(text);
  const timesAreSound = [ttlMs - 1000, jitterMs, staleForMs].every((ms) => Number.isSafeInteger(ms) && ms >= 0);
  if (version !== 1 || !keyPrefix || !Number.isSafeInteger(ttlMs) || !timesAreSound) {
    throw new Error(`${path} is not a version 1 policy with a keyPrefix and whole, positive times`);
  }
  return { keyPrefix, ttlMs, jitterMs, staleForMs };
}

// Returns the expiry to give one key, in milliseconds.
export function randomTtlMs({ ttlMs, jitterMs, staleForMs }) {
  return ttlMs + Math.floor(Math.random() * jitterMs) + staleForMs;
}
