import { test as base } from "@playwright/test";

export { expect } from "@playwright/test";

export const test = base.extend({
  // Each worker takes one browser of the group, and a worker that replaces it takes the same.
  browser: [
    async ({ playwright }, use, { parallelIndex }) => {
      const address = process.env[`SIMLEASE_DEVICE_ADDRESS_${parallelIndex + 1}`];
      if (!address) throw new Error("Use `simlease run --count N`, with N the number of workers.");
      const browser = await playwright.chromium.connectOverCDP(address);
      await use(browser);
      await browser.close();
    },
    { scope: "worker" },
  ],
});
