// An ordinary Node app. It needs no SIGTERM handler: the signal comes after its last request.

const { createServer } = require("node:http");
const { basename } = require("node:path");
const { json } = require("node:stream/consumers");

const release = basename(__dirname);

async function answer(request) {
  if (request.method !== "POST") return { release };
  const { item } = await json(request);
  // The last address is the balancer's, and the one before it is the client that it saw.
  const client = request.headers["x-forwarded-for"].split(/, */).at(-2);
  return { release, item, client };
}

createServer((request, response) => {
  response.setHeader("Content-Type", "application/json");
  answer(request).then(
    (body) => response.end(JSON.stringify(body)),
    (error) => response.writeHead(400).end(JSON.stringify({ error: error.message })),
  );
}).listen(process.env.PORT, "127.0.0.1");
