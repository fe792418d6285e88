import { createServer } from "node:http";

createServer((request, response) => {
  response.setHeader("Content-Type", "text/plain");
  response.end(`Hello, ${request.url.slice(1)}`);
}).listen(Number(process.argv[2]), "127.0.0.1");
