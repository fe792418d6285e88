import { defineConfig } from "@playwright/test";

const port = Number(process.env.APP_PORT ?? 3000);

export default defineConfig({
  workers: 2, // As many as `simlease run --count` leases.
  fullyParallel: true,
  use: { baseURL: `http://localhost:${port}` },
  webServer: { command: `node server.mjs ${port}`, port },
});
