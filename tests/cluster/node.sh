#!/usr/bin/env bash
# Runs containerd and a kubelet for one node, in a separate mount namespace.
set -euo pipefail

tools=$1 dir=$2 number=$3
node=node-$number
for mount_point in /run /var/lib /var/log; do mount -t tmpfs tmpfs $mount_point; done
mount --make-rshared /
for hierarchy in /sys/fs/cgroup/*; do
    mkdir "$hierarchy/$node"
    [ ! -f "$hierarchy/cpuset.cpus" ] || cp "$hierarchy"/cpuset.{cpus,mems} "$hierarchy/$node"
done

mkdir /run/cni
cat >/run/cni/pods.conflist <<JSON
{ "cniVersion": "0.4.0", "name": "pods", "plugins": [{
    "type": "bridge", "bridge": "pods$number", "isGateway": true, "ipMasq": false,
    "ipam": { "type": "host-local", "subnet": "10.201.$number.0/24", "routes": [{ "dst": "0.0.0.0/0" }] } }] }
JSON
cat >/run/containerd.toml <<TOML
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/agent:test"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "$tools/debian/usr/lib/cni", conf_dir = "/run/cni" }
TOML
cat >/run/kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 10.200.0.$number
healthzPort: 0
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
cgroupDriver: cgroupfs
cgroupRoot: /$node
oomScoreAdj: 0
protectKernelDefaults: true
makeIPTablesUtilChains: false
failSwapOn: false
resolvConf: ""
imageGCHighThresholdPercent: 100
evictionHard: { memory.available: 1Mi }
volumePluginDir: /run/volume-plugins
YAML

containerd --config /run/containerd.toml --log-level warn &
until ctr version >/dev/null 2>&1; do sleep 0.2; done
ctr --namespace k8s.io images import "$dir/image.tar"
exec kubelet --config /run/kubelet.yaml --kubeconfig "$dir/admin.yaml" --hostname-override "$node" --node-ip "10.200.0.$number"
