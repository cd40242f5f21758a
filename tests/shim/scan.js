// scan.js SHIM < {"response", "body"}: prints what the scanner makes of a body, in hex, that comes whole, and of
// the same body when it comes byte by byte.

const { Scanner } = await import(`${process.argv[2]}/scanner.ts`);
const { response, body } = await Bun.stdin.json();
const bytes = Buffer.from(body, "hex");

function scan(size) {
  const scanner = new Scanner(new Response(null, response));
  for (let at = 0; at < bytes.length; at += size) scanner.read(bytes.subarray(at, at + size));
  return scanner.end();
}

console.log(JSON.stringify([scan(bytes.length), scan(1)]));
