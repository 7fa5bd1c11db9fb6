#!/bin/sh
# Puts each question in a desktop notification with buttons. Needs jq, and notify-send 0.7.10 or later.
#
# usage: pathward run --ask-command /path/to/ask-desktop.sh -- claude
set -eu

# The names come from the agent: `tojson` spells out control characters, and `@html` disarms markup.
body=$(jq -r '
  def shown: tojson | gsub("[^[:print:]]|\\p{Cf}"; "?") | gsub("\\\\"; "\\\\") | @html;
  "\(.process.exe | shown) wants to " + (
    if .argv then "run \(.argv | join(" ") | shown)\nthe scope is \(.grants[0].argv | join(" ") | shown)"
    elif .tool then "use the tool \(.tool | shown)"
    else "\(.kind) \(.path | shown)\n\(.location); the scope is \(.scope | shown)" end),
  (.diff // .input // empty | split("\n") | (.[:12][] | .[:200] | shown), "pathward approve shows all of it.")')

answer=$(notify-send --urgency=critical --app-name=pathward \
  --action=once=Once --action=session='This session' --action=deny=Deny -- 'pathward asks' "$body")
echo "${answer:-deny the notification was dismissed}"
