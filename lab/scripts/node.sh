#!/bin/bash
# One node of the lab's cluster: containerd, kubelet and kube-proxy in namespaces of their own, joined by a veth pair
# to the network namespace of the caller, where the control plane runs. The node's number is N in:
#   10.245.N.1 - 10.245.N.2   the link, and the node's address
#   10.244.N.0/24             its pods
#
# Usage: node.sh CGROUP...
# Environment: NUMBER, FOLDER for its files, IMAGES to import, KUBECONFIG, CA_FILE, HOST_ADDRESS
set -euo pipefail

if [[ $$ != 1 ]]; then
  if [[ ! -v ROOTED ]]; then
    for cgroup; do echo $$ >"$cgroup/cgroup.procs"; done
    ROOTED=1 exec unshare --cgroup bash "$0" "$@"
  fi
  # With cgroup v2, only a cgroup without processes can hand controllers down.
  if [[ -e $1/cgroup.controllers ]]; then
    mkdir "$1/init"
    echo $$ >"$1/init/cgroup.procs"
  fi
  exec unshare --net --mount --pid --uts --ipc --fork --kill-child --mount-proc bash "$0" 3</proc/self/ns/net
fi

# From here on this is process 1. When it ends, the kernel ends all the node's processes, mounts and links.
name=node$NUMBER
address=10.245.$NUMBER.2
pods=10.244.$NUMBER.0/24

private_folders() {
  mount -t tmpfs tmpfs /run
  for part in lib log; do
    mkdir "$FOLDER/$part"
    mount --bind "$FOLDER/$part" "/var/$part"
  done
  mount -t sysfs sysfs /sys
  mount -o remount,bind,ro /sys
}

private_cgroups() {
  local controllers
  mapfile -t controllers < <(cut -d: -f2 /proc/self/cgroup | grep .)
  if ((${#controllers[@]} == 0)); then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    read -ra controllers </sys/fs/cgroup/cgroup.controllers
    echo "${controllers[@]/#/+}" >/sys/fs/cgroup/cgroup.subtree_control
    return
  fi
  mount -t tmpfs tmpfs /sys/fs/cgroup
  for controller in "${controllers[@]}"; do
    mkdir "/sys/fs/cgroup/${controller#name=}"
    mount -t cgroup -o "${controller/name=/none,name=}" cgroup "/sys/fs/cgroup/${controller#name=}"
  done
}

# Nothing here may change a setting of the machine's kernel; only those under net/ belong to the namespace.
private_sysctls() {
  mount --bind /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net
  mount -o remount,bind,rw /proc/sys/net
  mount -o remount,bind,ro /proc/sys
  # The kubelet starts only if it reads these values.
  while read -r setting value; do
    echo "$value" >"/run/${setting##*/}"
    mount --bind "/run/${setting##*/}" "/proc/sys/$setting"
  done <<EOF
kernel/keys/root_maxbytes 25000000
kernel/keys/root_maxkeys 1000000
kernel/panic 10
kernel/panic_on_oops 1
vm/overcommit_memory 1
vm/panic_on_oom 0
EOF
}

join_network() {
  echo 1 >/proc/sys/net/ipv4/ip_forward
  ip -batch - <<EOF
link set lo up
link add uplink type veth peer name $name netns /proc/1/fd/3
address add $address/30 dev uplink
link set uplink up
route add default via 10.245.$NUMBER.1
EOF
  # Services are reached through the first node that is linked.
  nsenter --net=/proc/1/fd/3 ip -batch - <<EOF
address add 10.245.$NUMBER.1/30 dev $name
link set $name up
route add $pods via $address src $HOST_ADDRESS
route add 10.96.0.0/16 via $address src $HOST_ADDRESS metric $NUMBER
EOF
  exec 3<&-
}

start_containerd() {
  mkdir /run/cni.d
  cat >/run/cni.d/lab.conflist <<EOF
{"cniVersion": "1.0.0", "name": "lab", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "subnet": "$pods", "routes": [{"dst": "0.0.0.0/0"}]}}]}
EOF
  cat >/run/containerd.toml <<EOF
version = 2
# This one would create /opt/containerd on the machine.
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "lab.invalid/pause:1"
# Root may lack CAP_SYS_RESOURCE.
restrict_oom_score_adj = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "/run/cni.d"}
EOF
  containerd --config /run/containerd.toml &>"$FOLDER/containerd.log" &
  until [[ -S /run/containerd/containerd.sock ]]; do
    kill -0 $!
    sleep 0.05
  done
  for image in "$IMAGES"/*.tar; do ctr --namespace k8s.io images import "$image"; done
}

start_kubernetes() {
  cat >/run/kubelet.yaml <<EOF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: "$CA_FILE"}}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
clusterDNS: [$HOST_ADDRESS]
clusterDomain: cluster.local
resolvConf: ""
# Take the machine as it is.
failCgroupV1: false
failSwapOn: false
protectKernelDefaults: true
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
volumePluginDir: /var/lib/kubelet/volume-plugins
# A full disk must not cost an image, which cannot be pulled again, or a pod.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi, nodefs.available: 0%, imagefs.available: 0%}
# Changed Secrets reach pods within seconds.
syncFrequency: 5s
EOF
  kubelet --config /run/kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip "$address" &
  kube-proxy --kubeconfig "$KUBECONFIG" --cluster-cidr 10.244.0.0/16 --iptables-min-sync-period 100ms \
    --oom-score-adj 0 --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 \
    --conntrack-tcp-timeout-close-wait 0 &>"$FOLDER/kube-proxy.log" &
}

hostname "$name"
private_folders
private_cgroups
private_sysctls
mount --make-rshared /
join_network
start_containerd
start_kubernetes
# The node lives as long as all of its daemons.
wait -n
