import { expect, test } from "./fixtures.mjs";

for (const name of ["ana", "bo"]) {
  test(`greets ${name}`, async ({ page }) => {
    await page.goto(`/${name}`);
    await expect(page.getByText(`Hello, ${name}`)).toBeVisible();
  });
}
