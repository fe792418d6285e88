# Runs `simlease doctor --deep` on real simulators and emulators. See docs/deep-check.md.
name: Real devices
on:
  workflow_dispatch:
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

jobs:
  deep:
    name: ${{ matrix.platform }} on ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: ios, runner: macos-latest }
          - { platform: web, runner: macos-latest }
          - { platform: android, runner: ubuntu-latest }
    env:
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - name: Let this user use KVM
        if: matrix.platform == 'android'
        run: |
          echo 'KERNEL=="kvm", GROUP="kvm", MODE="0666", OPTIONS+="static_node=kvm"' |
            sudo tee /etc/udev/rules.d/99-kvm.rules
          sudo udevadm control --reload-rules
          sudo udevadm trigger --name-match=kvm
      - name: Install the emulator and a system image
        if: matrix.platform == 'android'
        # The runner's image has the SDK's licence accepted. No other is accepted here.
        run: |
          sudo apt-get update
          sudo apt-get install -y libpulse0
          "$ANDROID_HOME/cmdline-tools/latest/bin/sdkmanager" --install \
            emulator platform-tools "system-images;android-34;google_apis;x86_64" < /dev/null
      - name: Install simlease and agent-device
        run: |
          pip install .
          simlease agent-device setup
      - run: simlease doctor --deep --platform "$PLATFORM" --report report.json
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: doctor-${{ matrix.platform }}-${{ matrix.runner }}
          path: report.json
