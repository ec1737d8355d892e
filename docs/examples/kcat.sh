#!/bin/sh
# One decision over Kafka: ask for an arm, then report that it was shown and clicked.
set -eu
brokers=${BROKERS:-127.0.0.1:9092}
prefix=${PREFIX:-upperhand}
id="kcat-$(date +%s)-$$"

send() { echo "$2" | kcat -P -b "$brokers" -t "$prefix.$1"; }

asked=$(date +%s)000
send requests '{"experiment": "banner", "id": "'"$id"'", "user": "u1"}'
until kcat -C -b "$brokers" -t "$prefix.selections" -o "s@$asked" -e -q | grep -F "\"$id\""; do
  sleep 1
done
send impressions '{"experiment": "banner", "id": "'"$id"'"}'
send rewards     '{"experiment": "banner", "id": "'"$id"'", "reward": 1}'
