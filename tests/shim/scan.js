// scan.js SHIM < {"ok", "body"}: prints what the scanner makes of a body that comes whole, and of
// the same body when it comes byte by byte.

const { Scanner } = await import(`${process.argv[2]}/scanner.ts`);
const { ok, body } = await Bun.stdin.json();
const bytes = new TextEncoder().encode(body);

function scan(size) {
  const scanner = new Scanner(ok);
  for (let at = 0; at < bytes.length; at += size) scanner.read(bytes.subarray(at, at + size));
  return scanner.end();
}

console.log(JSON.stringify([scan(bytes.length), scan(1)]));
