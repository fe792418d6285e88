name: Browser tests
on: [push]

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      SIMLEASE_URL: ${{ vars.SIMLEASE_URL }}
      SIMLEASE_PIN: ${{ vars.SIMLEASE_PIN }}
      SIMLEASE_TOKEN: ${{ secrets.SIMLEASE_TOKEN }}
      SIMLEASE_RUN: github-${{ github.run_id }}-${{ github.run_attempt }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - name: Install simlease
        env:
          SOURCE: ${{ vars.SIMLEASE_SOURCE }} # A wheel's URL, or git+https://…
        run: pipx install "$SOURCE"
      - run: npm ci
      - run: >
          simlease run --platform web --count 2 --expose 3000 --timeout 10m --
          npx playwright test
      - name: Give back what a cancelled job still holds
        if: always()
        run: simlease release --run "$SIMLEASE_RUN"
