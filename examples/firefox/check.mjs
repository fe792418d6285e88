import puppeteer from "puppeteer-core";

const browser = await puppeteer.connect({
  browserWSEndpoint: process.env.SIMLEASE_DEVICE_ADDRESS,
  protocol: "webDriverBiDi",
});
const page = await browser.newPage();
await page.setContent("<button onclick='this.textContent = `clicked`'>click me</button>");
await page.click("button");
console.log(await browser.version(), await page.$eval("button", (button) => button.textContent));
await browser.disconnect();
