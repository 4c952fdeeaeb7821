#!/usr/bin/env bash
# Starts a two-node Kubernetes cluster, runs a command in its network, and removes the cluster. Needs root.
#
#   tests/cluster/run.sh TOOLS cargo test --test scenarios -- --ignored kubernetes
#
# TOOLS is the directory from install.sh. The cluster has its own namespaces and cgroups, and no external network.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
tools=$(realpath "${1:?usage: run.sh TOOLS COMMAND...}")
shift
if [ "$(stat -fc %T /sys/fs/cgroup)" != tmpfs ]; then
    echo "The test cluster needs cgroup v1; use a machine that boots with systemd.unified_cgroup_hierarchy=0." >&2
    exit 1
fi

dir=$(mktemp -d /tmp/threadcrew-cluster.XXXXXX)
cgroups=()
while IFS=: read -r _ controllers path; do
    controllers=${controllers#name=}
    cgroups+=("/sys/fs/cgroup/${controllers:-unified}${path%/}/${dir##*/}")
done </proc/self/cgroup

remove_cluster() {
    local code=$? log cgroup
    # Killing the cluster's PID 1 kills all its other processes, which releases its mounts and network.
    if [ -n "${unshare_pid:-}" ] && pkill -KILL --parent "$unshare_pid"; then wait "$unshare_pid" || true; fi
    if [ "$code" != 0 ]; then
        for log in "$dir"/*.log; do printf '\n== %s\n' "${log##*/}" && tail -n 8 "$log" | cut -c -300; done >&2
    fi
    for cgroup in "${cgroups[@]}"; do
        for _ in {1..50}; do
            [ -d "$cgroup" ] || break
            find "$cgroup" -depth -type d -delete 2>/dev/null || sleep 0.1
        done
    done
    rm -rf "$dir"
}
trap remove_cluster EXIT
trap 'exit 130' INT TERM

"$here/image.sh" "$tools" "$dir"
(
    for cgroup in "${cgroups[@]}"; do
        mkdir "$cgroup"
        [ ! -f "$cgroup/cpuset.cpus" ] || cp "$cgroup"/../cpuset.{cpus,mems} "$cgroup"
        echo "$BASHPID" >"$cgroup/cgroup.procs"
    done
    exec unshare --net --mount --uts --ipc --cgroup --pid --kill-child --mount-proc "$here/cluster.sh" "$tools" "$dir"
) >"$dir/cluster.log" 2>&1 </dev/null &
unshare_pid=$!

until [ -f "$dir/ready" ]; do
    if ! kill -0 "$unshare_pid" 2>/dev/null || [ "$SECONDS" -gt 240 ]; then
        echo "The cluster did not start." >&2
        exit 1
    fi
    sleep 0.2
done
echo "The cluster was ready after $SECONDS s." >&2

export TEST_CLUSTER="$dir" KUBECONFIG="$dir/admin.yaml" PATH="$PATH:$tools/conda/bin"
nsenter --net="/proc/$unshare_pid/ns/net" "$@"
