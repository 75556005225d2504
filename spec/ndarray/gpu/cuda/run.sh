#!/bin/sh
# usage: run.sh CUDA_CHECK LOG_FOLDER [PART...]
#
# Runs the parts (by default: device sanitizer measure) unattended, on a machine that has a GPU and needs no Lua. Each
# stage has its own process, time limit and log, since a fault on a device spoils the rest of its process.
set -u
check=$1 logs=$2 && shift 2
[ $# -gt 0 ] || set -- device sanitizer measure
mkdir -p "$logs"
failed=0

# attempt LOG COMMAND...
attempt() {
  name=$1 && shift
  began=$(date +%s)
  if timeout -k 5 "${STAGE_SECONDS:-120}" "$@" >"$logs/$name.log" 2>&1; then
    echo "ok      $name ($(($(date +%s) - began)) s)"
  else
    echo "FAILED  $name (status $?)"
    grep -v '^ok \|^declined ' "$logs/$name.log" | tail -n 12
    failed=1
  fi
}

stages() { "$check" --list | grep -E "$1"; }

for part in "$@"; do
  case $part in
    device)
      for stage in $(stages '^device_'); do attempt "$stage" "$check" "$stage"; done
      ;;
    sanitizer) # Stages that provoke errors from CUDA's API are not held to account for those.
      sanitize="compute-sanitizer --error-exitcode 1 --report-api-errors no"
      # shellcheck disable=SC2086
      for stage in $(stages '^device_(fills|reports|replays_a_|runs)'); do
        attempt "memcheck_$stage" $sanitize "$check" "$stage"
      done
      # shellcheck disable=SC2086
      for tool in racecheck synccheck; do attempt $tool $sanitize --tool $tool "$check" "$(stages '^device_runs')"; done
      ;;
    measure)
      for stage in $(stages '^measure_'); do attempt "$stage" "$check" "$stage"; done
      cat "$logs"/measure_*.log >"$logs/ours.txt"
      attempt peer python3 "$(dirname "$0")/peer.py" <"$logs/ours.txt"
      cat "$logs/peer.log"
      ;;
    *) echo "there is no part '$part'" >&2 && exit 2 ;;
  esac
done
exit $failed
