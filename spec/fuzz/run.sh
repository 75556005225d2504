#!/bin/sh
# run.sh MXLUA FUZZER FOLDER [TARGET...] [-OPTION...], from the root: fuzzes each target in turn, until its time is up
# or it finds a fault. FOLDER keeps the inputs from run to run. Options go to libFuzzer.
set -eu
mxlua=$1 fuzzer=$2 folder=$3 && shift 3

targets=
while [ $# -gt 0 ] && [ "${1#-}" = "$1" ]; do targets="$targets $1" && shift; done
: "${targets:=params safetensors npy gguf torch onnx shards image audio json tokenizer chat_template idx libsvm csv
  table table_encoder recordio attributes symbol mxlua checkpoint model encoder}"

MXLUA_FUZZ_SCRATCH=$(mktemp -d -p /dev/shm) # Most inputs pass through a file.
trap 'rm -rf "$MXLUA_FUZZ_SCRATCH"' EXIT
trap 'exit 130' INT TERM
export MXLUA_FUZZ_SCRATCH OMP_NUM_THREADS=1
export ASAN_OPTIONS="allocator_may_return_null=1:${ASAN_OPTIONS:-}"
export UBSAN_OPTIONS="print_stacktrace=1:${UBSAN_OPTIONS:-}"

failed=
for target in $targets; do
  mkdir -p "$folder/corpus/$target" "$folder/findings"
  "$mxlua" spec/fuzz/seeds.lua "$target" "$folder/corpus/$target"
  # Leaks are looked for at the end. Lua's garbage would have libFuzzer look after every input.
  # Its entropic schedule takes a third of the time in a program this large.
  MXLUA_FUZZ_TARGET=$target "$fuzzer" -max_total_time=300 -max_len=8192 -timeout=20 -detect_leaks=0 -entropic=0 \
    -print_final_stats=1 -artifact_prefix="$folder/findings/$target-" "$@" "$folder/corpus/$target" ||
    failed="$failed $target"
done
[ -z "$failed" ] || { echo "faults in$failed: their inputs are in $folder/findings" >&2 && exit 1; }
