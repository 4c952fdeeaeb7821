#!/usr/bin/env bash
# Downloads Kubernetes, etcd and a container runtime into DIRECTORY. Nothing is installed system-wide.
set -euo pipefail

mkdir -p "${1:?usage: install.sh DIRECTORY}"
tools=$(realpath "$1")
[ ! -f "$tools/complete" ] || exit 0

rm -rf "$tools/conda" "$tools/debian"
micromamba create -y -q -p "$tools/conda" -c conda-forge \
    kubernetes-server=1.34.3 kubernetes-node=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16

# Extract the packages instead of installing them, so that no service starts.
mkdir "$tools/debian"
cd "$tools/debian"
apt-get update -qq
apt-get download -qq -o APT::Sandbox::User=root containerd runc containernetworking-plugins busybox-static
for package in ./*.deb; do
    dpkg -x "$package" .
    rm "$package"
done
touch "$tools/complete"
