#!/bin/sh
# The command under `simlease run`: job.sh AGENT NOTES ASKED TTL MARK HOW
agent=$1 notes=$2 asked=$3 ttl=$4 mark=$5 how=$6

note() {
    read -r at _ </proc/uptime
    echo "{\"agent\": \"$agent\", \"kind\": \"$1\", \"at\": $at, \"lease\": \"$SIMLEASE_LEASE_ID\"${2:+, $2}}" >>"$notes"
}

note ask "\"sent\": $asked, \"ttl\": $ttl, \"device\": \"$SIMLEASE_DEVICE\", \"fence\": $SIMLEASE_FENCE"
sent=$at
if simlease exec "$SIMLEASE_LEASE_ID" use "$how" "$mark" 2>>"${notes%.notes}.output"; then
    note exec "\"sent\": $sent, \"mark\": \"$mark\""
fi
sleep 0.5
note letting-go
