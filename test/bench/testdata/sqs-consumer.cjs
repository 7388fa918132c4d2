// The peer of consume --http: five consumers that each take ten messages, post them to
// the worker side by side, and delete them in one call.
const http = require("node:http");
const { SQSClient } = require("@aws-sdk/client-sqs");
const { Consumer } = require("sqs-consumer");

const [endpoint, queueUrl, worker] = process.argv.slice(2);
const sqs = new SQSClient({ endpoint, useQueueUrlAsEndpoint: false });
const agent = new http.Agent({ keepAlive: true });

function post(message) {
  return new Promise((resolve, reject) => {
    const headers = { "Content-Type": "application/json", "X-Aws-Sqsd-Msgid": message.MessageId };
    const request = http.request(worker, { method: "POST", agent, headers }, (reply) => {
      reply.resume().on("end", () => (reply.statusCode === 200 ? resolve(message) : reject(new Error(reply.statusCode))));
    });
    request.on("error", reject).end(message.Body);
  });
}

for (let i = 0; i < 5; i++) {
  const handleMessageBatch = (messages) => Promise.all(messages.map(post));
  Consumer.create({ sqs, queueUrl, batchSize: 10, handleMessageBatch }).on("error", console.error).start();
}
