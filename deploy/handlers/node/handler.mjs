// A sample handler: it takes a batch of orders from kafkapush and writes a
// receipt for each back to Kafka through /produce. It needs Node 26 or later.
//
//   PRODUCE_TOKEN=secret node deploy/handlers/node/handler.mjs
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const {
  HOST = "127.0.0.1",
  HANDLER_PORT = "3000",
  PORT = "8080", // kafkapush's, so that both can run with the same variables
  PRODUCE_URL = `http://127.0.0.1:${PORT}/produce`,
  PRODUCE_TOKEN = "",
  RECEIPT_TOPIC = "receipts",
} = process.env;

function receiptFor({ topic, partition, offset, key, key_base64, value }) {
  if (!Number.isFinite(value?.total)) {
    throw new Error(`the order at offset ${offset} has no total`);
  }
  // A record can arrive twice. Naming it lets readers drop the repeat.
  const order = `${topic}:${partition}:${offset}`;
  // A key that is not text comes as key_base64. JSON leaves out the one that is undefined.
  return { topic: RECEIPT_TOPIC, key, key_base64, value: { order, paid: value.total } };
}

async function produce(receipts) {
  const reply = await fetch(PRODUCE_URL, {
    method: "POST",
    headers: { Authorization: `Bearer ${PRODUCE_TOKEN}` },
    body: JSON.stringify(receipts),
  });
  const text = await reply.text();
  if (!reply.ok) throw new Error(`/produce answered ${reply.status}: ${text}`, { cause: reply.status });
}

async function handle(request, response) {
  let receipts;
  try {
    receipts = (await json(request)).records.map(receiptFor);
  } catch (error) {
    // 422 blames the data: kafkapush finds the bad record and delivers the rest.
    return response.writeHead(422).end(error.message);
  }
  try {
    await produce(receipts);
  } catch (error) {
    // A receipt that /produce refuses would be refused for ever.
    if ([400, 413].includes(error.cause)) return response.writeHead(422).end(error.message);
    // 503 blames no record: kafkapush sends the batch again until it works.
    console.error(error.message);
    return response.writeHead(503).end("cannot write receipts");
  }
  // 2xx lets kafkapush commit, so it comes only after the receipts are stored.
  console.log("receipts written:", receipts.length);
  response.writeHead(204).end();
}

createServer(handle).listen(HANDLER_PORT, HOST, () => console.log(`listening on ${HOST}:${HANDLER_PORT}`));
