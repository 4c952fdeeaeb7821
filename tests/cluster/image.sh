#!/usr/bin/env bash
# Builds the agent image in `docker save` format, with BusyBox, the host's git and the scripted agent.
set -euo pipefail

tools=$1 dir=$2
image=$dir/image root=$dir/image/root
mkdir -p "$root"/{bin,etc/skel,tmp}
chmod 1777 "$root/tmp"
echo 'agent:x:1000:1000::/:/bin/sh' >"$root/etc/passwd"
echo 'from the image' >"$root/etc/skel/settings"

cp "$tools/debian/bin/busybox" "$root/bin"
for name in $("$root/bin/busybox" --list); do [ -e "$root/bin/$name" ] || ln -s busybox "$root/bin/$name"; done
cp /usr/bin/git "$root/bin"
cp --parents -t "$root" /usr/lib/git-core/git-{submodule,sh-setup,sh-i18n}
rustc --edition=2024 -Cstrip=symbols "$(dirname "$0")/../support/agent/relay.rs" -o "$root/bin/scripted-agent"
ldd "$root"/bin/{git,scripted-agent} | grep -oP '\s\K/\S+' | sort -u | xargs cp --parents --dereference -t "$root"

tar -cf "$image/layer.tar" -C "$root" .
# The default command sleeps, so that the image also serves as the pod sandbox (pause) image.
cat >"$image/config.json" <<JSON
{ "os": "linux", "architecture": "$(dpkg --print-architecture)",
  "config": { "Env": ["PATH=/bin"], "Cmd": ["sleep", "2147483647"] },
  "rootfs": { "type": "layers", "diff_ids": ["sha256:$(sha256sum "$image/layer.tar" | cut -d ' ' -f 1)"] } }
JSON
echo '[{ "Config": "config.json", "RepoTags": ["localhost/agent:test"], "Layers": ["layer.tar"] }]' >"$image/manifest.json"
tar -cf "$dir/image.tar" -C "$image" manifest.json config.json layer.tar
