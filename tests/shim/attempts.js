// attempts.js SHIM: makes eight attempts at a request that is always refused, as a v1 that never
// gives up would. Prints whether each waited in the queue, and the pause that it asked for.

const { Attempts } = await import(`${process.argv[2]}/v1/errors.ts`);
const attempts = new Attempts();
const outcomes = [];
while (outcomes.length < 8) {
  let waited = false;
  const admit = async () => {
    waited = true;
    throw new Error("timed out after 500ms");
  };
  const { message, responseHeaders } = await attempts.next(admit).catch((error) => error);
  outcomes.push({ message, waited, pause: responseHeaders?.["retry-after-ms"] ?? null });
}
console.log(JSON.stringify(outcomes));
