#!/bin/bash
# The bundle's one script: ./run LOG_FOLDER [STAGE...], where the stages are cpu, device, operators, plain, training,
# sanitizer and bench; by default all. Each check has a process and a time limit of its own, since a fault on the device
# ends a process's use of it. NVIDIA's libraries are PyTorch's, unless LD_LIBRARY_PATH has others.
# PYTHON names a Python with PyTorch; STAGE_SECONDS limits a check; BENCH holds options for the benchmark, and
# WORKLOADS chooses among its workloads.
set -u
logs=$(realpath -m "${1:?usage: run LOG_FOLDER [STAGE...]}")
shift
root=$(dirname "$(realpath "$0")")/../..
mkdir -p "$logs" && cd "$root" || exit
python=${PYTHON:-python3}
nvidia=$("$python" -c 'import nvidia; print(list(nvidia.__path__)[0])' 2>/dev/null)
export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${nvidia:+$nvidia/cudnn/lib:$nvidia/cu13/lib:}$PWD/lib"
export LUA_PATH="./?.lua;lua/?.lua;lua/?/init.lua" LUA_CPATH="lua/?.so" MXLUA_CACHE_DIR="$PWD/cache"
: >"$logs/summary"

# check NAME COMMAND...: in the background, as many at once as there are cores.
check() {
  local name=$1
  shift
  while [ "$(jobs -rp | wc -l)" -ge "$(nproc)" ]; do wait -n; done
  {
    if timeout "${STAGE_SECONDS:-540}" "$@" >"$logs/$name.log" 2>&1; then verdict=ok; else verdict="FAILED ($?)"; fi
    echo "$verdict $name" | tee -a "$logs/summary"
  } &
}

families() {
  build/mxlua -e 'print("wide", table.unpack(require("spec.support.ops.fixtures").families()))'
}

stage_cpu() {
  check cpu build/mxlua build/busted spec/ops/registry_spec.lua
}

stage_device() {
  for name in $(build/cuda_check --list | grep ^device_); do check "$name" build/cuda_check "$name"; done
}

stage_operators() {
  for family in $(families); do
    for half in 1 2; do
      check "operators-$family-$half" build/mxlua spec/support/ops/check_gpu.lua --all --half=$half "$family"
    done
  done
}

stage_plain() {
  for family in $(families | grep -Eow 'wide|attention|conv[a-z]*|matrix|product|linalg|nn|rnn'); do
    check "plain-$family" build/mxlua -e 'mx.cuda.set { libraries = false }' spec/support/ops/check_gpu.lua --all \
      "$family"
  done
}

stage_training() {
  check training build/mxlua spec/support/check_gpu_training.lua
  check control-flow build/mxlua spec/support/check_gpu_control_flow.lua
}

stage_sanitizer() {
  local sanitize=(compute-sanitizer --error-exitcode 1 --report-api-errors no)
  check memcheck "${sanitize[@]}" build/mxlua spec/support/check_gpu_training.lua
  for tool in memcheck racecheck synccheck; do
    check "$tool-wide" "${sanitize[@]}" --tool $tool build/mxlua spec/support/ops/check_gpu.lua wide
  done
}

# One workload at a time, each with the card to itself and a time limit of its own.
stage_bench() {
  local listing='import run; print(*(name for name, w in run.WORKLOADS.items() if "gpu" in w.devices))' names
  names=${WORKLOADS:-$(cd scripts/bench && "$python" -c "$listing")} || return
  unset OMP_NUM_THREADS
  for name in $names; do
    wait
    # shellcheck disable=SC2086
    check "bench-$name" "$python" scripts/bench/run.py --mxlua build/mxlua --gpu ${BENCH:-} "$name"
  done
  wait
}

export OMP_NUM_THREADS=2
[ $# -gt 0 ] || set -- cpu device operators plain training sanitizer bench
for stage; do "stage_$stage" || echo "FAILED stage $stage" >>"$logs/summary"; done
wait
! grep -q FAILED "$logs/summary"
