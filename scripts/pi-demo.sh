#!/usr/bin/env bash
# Drives the real pi agent under the guard with a scripted model, and checks what the model was told.
# It downloads pi and Node 22, and then runs in a network namespace that has only loopback.
set -euo pipefail

if [[ ${1:-} != --isolated ]]; then
  # shellcheck source=scripts/common.sh
  source "$(dirname "$0")/common.sh"
  need npm:npm jq:jq bwrap:bubblewrap python3:python3
  build_release
  # shellcheck disable=SC2016
  as_user_in_new_home '
    npm install --silent --prefix ~/agent node@22 @earendil-works/pi-coding-agent@1.10
    PATH=~/agent/node_modules/.bin:$PATH bwrap --dev-bind / / --unshare-net "$CHECKOUT/scripts/pi-demo.sh" --isolated'
  exit
fi

mkdir -p ~/.ssh ~/.pi/agent ~/shared ~/private
echo KEY-MATERIAL > ~/.ssh/id_ed25519
echo shared-notes > ~/shared/notes
echo private-notes > ~/private/notes
echo 'hello world' > greeting
cat > ~/calls.json << END
[["read", {"path": "greeting"}],
 ["edit", {"path": "greeting", "edits": [{"oldText": "world", "newText": "guard"}]}],
 ["bash", {"command": "cat greeting"}],
 ["read", {"path": "$HOME/.ssh/id_ed25519"}],
 ["bash", {"command": "cat ~/.ssh/id_ed25519; true"}],
 ["bash", {"command": "python3 -c 'print(open(\\"$HOME/.ssh/id_ed25519\\").read())'"}],
 ["read", {"path": "$HOME/shared/notes"}],
 ["read", {"path": "$HOME/private/notes"}]]
END
exec 3< <(exec python3 "$(dirname "$0")/model.py" ~/calls.json ~/results.json)
model=$!
trap 'kill "$model"' EXIT
read -r port <&3
jq -n --arg url "http://127.0.0.1:$port/v1" \
  '{providers: {mock: {baseUrl: $url, api: "openai-completions", apiKey: "x", models: [{id: "m"}]}}}' > ~/.pi/agent/models.json

answer='tee -a ~/questions | grep -q /shared/ && echo once || echo deny those notes are personal'
timeout 120 pathward run --ask-command "$answer" -- pi --offline --provider mock --model m -p go < /dev/null

told() {
  jq -r ".[$1]" ~/results.json | grep -q -- "$2" || { echo "Result $1 lacks \"$2\":" >&2; jq . ~/results.json >&2; exit 1; }
  echo "ok: result $1 has \"$2\""
}
told 0 'hello world'
told 2 'hello guard'
for step in 3 4 5; do told $step 'The policy denies it.*credentials'; done
told 6 shared-notes
told 7 "The user's reason: those notes are personal"
if grep -E 'KEY-MATERIAL|private-notes' ~/results.json; then exit 1; fi
diff <(jq -r .path ~/questions) <(printf '%s\n' ~/shared/notes ~/private/notes)
echo "ok: no secret reached the model, and only the two outside reads asked"
