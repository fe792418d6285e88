import puppeteer from "puppeteer-core";

// Without `defaultViewport: null`, Puppeteer replaces the lease's viewport with 800 by 600.
const browser = await puppeteer.connect({
  browserURL: process.env.SIMLEASE_DEVICE_ADDRESS,
  defaultViewport: null,
});
const page = await browser.newPage();
await page.goto(process.argv[2]);
console.log(await page.title(), await page.evaluate(() => `${innerWidth}x${innerHeight}`));
await browser.disconnect();
