#!/usr/bin/env bash
# Runs libFuzzer on checks.rs for $1 seconds (default 60). Requires a C++ compiler.
# The corpus and the crashing inputs are stored in target/fuzz.
#
#   tests/fuzz/run.sh 600
set -euo pipefail
cd "$(dirname "$0")/../.."

coverage=(level=4 inline-8bit-counters pc-table trace-compares)
export RUSTFLAGS="--cfg libfuzzer -Copt-level=1 -Cpasses=sancov-module ${coverage[*]/#/-Cllvm-args=-sanitizer-coverage-}"
mkdir -p target/fuzz/corpus
# With an explicit --target, cargo does not apply RUSTFLAGS to build scripts.
cargo run --example fuzz --target host-tuple --target-dir target/fuzz -- target/fuzz/corpus \
    -dict=tests/fuzz/words.dict -artifact_prefix=target/fuzz/ -max_len=600 -timeout=5 -max_total_time="${1:-60}"
