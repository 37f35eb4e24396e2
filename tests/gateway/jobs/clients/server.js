const { createServer } = require("node:http");
const { buffer } = require("node:stream/consumers");
const { WebSocketServer } = require("ws");

const server = createServer(async (request, response) => {
  if (request.url === "/stream") {
    let number = 0;
    response.setHeader("Content-Type", "text/event-stream");
    const timer = setInterval(() => response.write(`${number++}\n`), 50);
    response.on("close", () => clearInterval(timer));
  } else {
    response.setHeader("Content-Type", "text/plain");
    response.end(await buffer(request));
  }
});

new WebSocketServer({ server, path: "/socket" }).on("connection", (peer) => {
  peer.on("message", (message) => peer.send(message.toString()));
});

server.listen(process.env.PORT, "127.0.0.1");
