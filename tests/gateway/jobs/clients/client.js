// Runs in a page, or as `node client.js URL [socket]`.

async function exercise(url, hasSocket) {
  const text = Array.from({ length: 400000 }, (_, number) => number).join("\n");

  const stream = (await fetch(`${url}/stream`)).body.getReader();
  let lines = "";
  while (lines.split("\n").length <= 3) {
    const { value, done } = await stream.read();
    if (done) throw new Error(`the stream ended after ${lines}`);
    lines += new TextDecoder().decode(value);
  }
  await stream.cancel();
  const seen = lines.split("\n").slice(0, 3);

  const echo = await fetch(`${url}/echo`, { method: "POST", body: text });
  if ((await echo.text()) === text) seen.push("uploaded");

  if (hasSocket) {
    const socket = new WebSocket(`${url.replace("http", "ws")}/socket`);
    socket.onopen = () => socket.send(text);
    socket.onmessage = ({ data }) => {
      if (data === text) seen.push("echoed");
      socket.close(1000);
    };
    const { code } = await new Promise((resolve) => (socket.onclose = resolve));
    if (code !== 1000) seen.push(`closed with ${code}`);
  }
  return seen.join(" ");
}

if (typeof process !== "undefined") {
  globalThis.WebSocket = require("ws");
  exercise(...process.argv.slice(2)).then((seen) => {
    process.stdout.write(seen, () => process.exit());
  });
}
