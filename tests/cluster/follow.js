// Keeps appending with the client that is named first, through the Sentinels on the ports after it.
const [name, ...ports] = process.argv.slice(2);
const nodes = ports.map((port) => ({ host: "127.0.0.1", port: Number(port) }));

async function connect() {
  if (name === "ioredis") {
    const client = new (require("ioredis"))({ name: "streamlog", sentinels: nodes });
    client.on("error", () => {});
    return () => client.xadd(name, "*", "a", "b");
  }
  const client = require("redis").createSentinel({ name: "streamlog", sentinelRootNodes: nodes });
  await client.on("error", () => {}).connect();
  return () => client.xAdd(name, "*", { a: "b" });
}

connect().then(async (append) => {
  for (let count = 0; count < 5000; count++) {
    await append().catch(() => {});
    await new Promise((resume) => setTimeout(resume, 20));
  }
  process.exit();
});
