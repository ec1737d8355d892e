#!/bin/sh
# One decision over HTTP: ask for an arm, then report that it was shown and clicked.
set -eu
id="curl-$(date +%s)-$$"

post() {
  curl --silent --show-error --fail-with-body "${URL:-http://127.0.0.1:6066}/v1/$1" \
    --header "Authorization: Bearer ${TOKEN:-}" --json "$2"
  echo
}

post select      '{"experiment": "banner", "id": "'"$id"'", "user": "u1"}'
post impressions '{"experiment": "banner", "id": "'"$id"'"}'
post rewards     '{"experiment": "banner", "id": "'"$id"'", "reward": 1}'
