#!/bin/sh
# A device: its hooks and its one tool. Each appends to the device's own record.
record="$RECORDS/$SIMLEASE_DEVICE"

note() {
    read -r at _ </proc/uptime
    echo "$at $*" >>"$record.touches"
}

use() {
    note use "$1" "$SIMLEASE_LEASE_ID" "$SIMLEASE_FENCE"
}

# For ten minutes, unless the end of the lease stops it.
keep_using() {
    left=3000
    while [ $((left -= 1)) -gt 0 ]; do
        use "$1+"
        sleep 0.2
    done
}

case $1 in
start)
    note start $$
    echo "SIMLEASE_DEVICE_ADDRESS=127.0.0.1:$(cat "$record.port")" >"$SIMLEASE_OUTPUT"
    sleep 86400 >/dev/null 2>&1 &
    ;;
stop) note stop $$ ;;
reset)
    note wipe $$
    sleep 0.05
    [ ! -e "$record.jammed" ] && note wiped $$
    ;;
once) use "$2" ;;
slowly)
    use "$2"
    sleep 0.6
    use "$2+"
    ;;
background)
    use "$2"
    keep_using "$2" >/dev/null 2>&1 &
    ;;
stubborn)
    use "$2"
    trap '' TERM
    setsid "$0" keep "$2" >/dev/null 2>&1 &
    ;;
count)
    for step in $(seq "$2"); do
        seq $((step * 500 - 499)) $((step * 500))
        sleep 0.1
    done
    ;;
keep) keep_using "$2" ;;
*) exit 2 ;;
esac
