#!/usr/bin/env bash
# PID 1 in the namespaces that run.sh creates. Sets up the network and starts the control plane and the nodes.
set -euo pipefail
[ $$ = 1 ] || { echo "Start the cluster with run.sh." >&2 && exit 1; }

tools=$1 dir=$2
here=$(dirname "$0")
export PATH="$tools/conda/bin:$tools/debian/usr/bin:$tools/debian/usr/sbin:$PATH:/usr/sbin" KUBECONFIG=$dir/admin.yaml
# The address of the `kubernetes` Service, so that pods reach the API without kube-proxy.
api=10.96.0.1

# Remount each hierarchy, so that its root is the cluster's cgroup.
mount -t tmpfs tmpfs /sys/fs/cgroup
while IFS=: read -r _ controllers _; do
    point=/sys/fs/cgroup/${controllers#name=}
    case $controllers in
    '') mkdir "${point}unified" && mount -t cgroup2 cgroup2 "${point}unified" ;;
    name=*) mkdir "$point" && mount -t cgroup -o "none,$controllers" cgroup "$point" ;;
    *) mkdir "$point" && mount -t cgroup -o "$controllers" cgroup "$point" ;;
    esac
done </proc/self/cgroup

# The kubelet requires these sysctl values. They are global to the host, so regular files are bind-mounted over them.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p "$dir")
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done

ip link set lo up
ip link add nodes type bridge
for address in $api 10.200.0.1 10.200.0.2; do ip address add "$address/32" dev nodes; done
ip link set nodes up

mkdir "$dir/data"
mount -t tmpfs tmpfs "$dir/data"
cd "$dir"
openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test-ca -keyout ca.key -out ca.crt
openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test-api -keyout api.key -out api.crt -CA ca.crt -CAkey ca.key \
    -addext basicConstraints=CA:FALSE -addext "subjectAltName=IP:$api,IP:10.200.0.1"
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >tokens.csv
cat >admin.yaml <<YAML
apiVersion: v1
kind: Config
current-context: test
contexts: [{ name: test, context: { cluster: test, user: admin } }]
clusters: [{ name: test, cluster: { server: "https://$api", certificate-authority: "$dir/ca.crt" } }]
users: [{ name: admin, user: { token: "$token" } }]
YAML
cat >audit.yaml <<YAML
apiVersion: audit.k8s.io/v1
kind: Policy
rules: [{ level: Metadata, resources: [{ resources: [pods/exec] }] }]
YAML
# kubectl writes its cache to $HOME.
export HOME=$dir

etcd --data-dir data/etcd >etcd.log 2>&1 &
kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=$api --secure-port=443 \
    --service-cluster-ip-range=10.96.0.0/24 --cert-dir=data --tls-cert-file=api.crt --tls-private-key-file=api.key \
    --token-auth-file=tokens.csv --authorization-mode=RBAC --kubelet-preferred-address-types=InternalIP \
    --service-account-issuer=test --service-account-key-file=api.key --service-account-signing-key-file=api.key \
    --audit-policy-file=audit.yaml --audit-log-path=audit.json >api.log 2>&1 &
until kubectl get --raw /readyz >/dev/null 2>&1; do sleep 0.5; done

controllers=serviceaccount,root-ca-cert-publisher,persistentvolume-binder,pvc-protection,nodelifecycle,namespace
kube-controller-manager --kubeconfig=admin.yaml --leader-elect=false --secure-port=0 --root-ca-file=ca.crt \
    --controllers=$controllers,deployment,replicaset --pvclaimbinder-sync-period=2s --kube-api-qps=200 \
    --flex-volume-plugin-dir="$dir/data/plugins" >controllers.log 2>&1 &
kube-scheduler --kubeconfig=admin.yaml --leader-elect=false --secure-port=0 >scheduler.log 2>&1 &
for number in 1 2; do
    unshare --mount "$here/node.sh" "$tools" "$dir" $number >"node-$number.log" 2>&1 &
done

# There is no dynamic provisioner, so create 40 volumes on each node. Each volume is used once.
{
    echo '{ "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass",
            "metadata": { "name": "local", "annotations": { "storageclass.kubernetes.io/is-default-class": "true" } },
            "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer" }'
    for volume in node-{1,2}-{1..40}; do
        mkdir "data/$volume"
        cat <<JSON
{ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": "$volume" },
  "spec": { "storageClassName": "local", "capacity": { "storage": "20Gi" }, "accessModes": ["ReadWriteOnce"],
            "local": { "path": "$dir/data/$volume" },
            "nodeAffinity": { "required": { "nodeSelectorTerms": [{ "matchExpressions": [
                { "key": "kubernetes.io/hostname", "operator": "In", "values": ["${volume%-*}"] }] }] } } } }
JSON
    done
} | kubectl create --validate=false -f - >/dev/null

# A node is tainted until it is ready.
until [ "$(kubectl get nodes -o 'jsonpath={.items[*].metadata.name}{.items[*].spec.taints}')" = "node-1 node-2" ]; do
    sleep 0.5
done
touch ready
wait
