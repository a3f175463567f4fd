// Ends TLS in front of two gateways. A sign-in begins at the first and ends at the second.
// Usage: proxy.mjs PEM PORT FIRST SECOND
import { readFileSync } from "node:fs";
import { request as ask } from "node:http";
import { createServer } from "node:https";

const [pem, port, first, second] = process.argv.slice(2);
createServer({ key: readFileSync(pem), cert: readFileSync(pem) }, (request, response) => {
  const { method, url: path, headers } = request;
  const onward = ask({ host: "127.0.0.1", port: path.includes("/callback") ? second : first, method, path, headers });
  onward.on("response", (answer) => answer.pipe(response.writeHead(answer.statusCode, answer.rawHeaders)));
  onward.on("error", () => response.destroy());
  request.pipe(onward);
}).listen(port, "127.0.0.1");
