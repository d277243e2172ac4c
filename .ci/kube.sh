#!/bin/bash
# A real Kubernetes (etcd, API server, controllers, scheduler, CoreDNS, and NODES nodes on containerd)
# inside private network, mount, PID, UTS, IPC and cgroup namespaces, with no route out. Root; cgroup v1 or v2.
#
#   kube.sh install            fetch the programs into $KUBE_TOOLS (containerd and runc come with docker.io)
#   kube.sh up                 start; returns when every node is Ready and has the two test images
#   kube.sh run CMD...         run CMD in the cluster's network, with KUBECONFIG set and kubectl on PATH
#   kube.sh import FILE.tar    load a `docker save` archive into every node
#   kube.sh down               end every process, and remove the cgroups and $KUBE_DIR
#
# Needs ip, nft, openssl and util-linux. Settings: NODES (1 to 9), KUBE_DIR, KUBE_TOOLS.
# Images: localhost/pause:1 and localhost/busybox:1. Node N is 10.200.0.1N; its Pods are 10.244.N.0/24.
set -euo pipefail
export KUBE_DIR=${KUBE_DIR:-${TMPDIR:-/tmp}/tokendyno-kube} # keep it short: sockets live in it
export KUBE_TOOLS=${KUBE_TOOLS:-$HOME/.cache/tokendyno-ci/kubernetes}
export NODES=${NODES:-1}
export PATH=$KUBE_TOOLS/conda/bin:$PATH KUBECONFIG=$KUBE_DIR/kubeconfig
D=$KUBE_DIR SELF=$(realpath "$0") API=10.200.0.1
CONTROLLERS=(cpu cpuacct cpuset memory devices freezer blkio pids systemd) # of cgroup v1

retry() { # SECONDS CMD...
  local end=$((SECONDS + $1))
  shift
  until "$@" >/dev/null 2>&1; do
    [ $SECONDS -lt $end ] || { echo "timed out: $* (logs are in $D/log)" >&2; return 1; }
    sleep 0.3
  done
}

install() {
  [ -e "$KUBE_TOOLS/.installed" ] && return
  mkdir -p "$KUBE_TOOLS/debs"
  micromamba create -y -q -p "$KUBE_TOOLS/conda" --override-channels -c conda-forge \
    kubernetes-server=1.34.3 kubernetes-client=1.34.3 coredns=1.8.4
  # Unpacked, not installed: no service is enabled and dpkg's lock is not needed.
  local packages=(etcd-server containernetworking-plugins busybox-static catatonit)
  (
    cd "$KUBE_TOOLS/debs"
    apt-get download -qq "${packages[@]}" || { apt-get update -qq && apt-get download -qq "${packages[@]}"; }
  )
  for deb in "$KUBE_TOOLS"/debs/*.deb; do dpkg -x "$deb" "$KUBE_TOOLS/deb"; done
  touch "$KUBE_TOOLS/.installed"
}

make_image() { # NAME ROOTFS CONFIG_JSON: writes an archive in the format of `docker save`
  local work=$D/images/$1.d
  mkdir -p "$work"
  tar -C "$2" -cf "$work/layer.tar" .
  printf '{"architecture":"%s","os":"linux","config":%s,"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(dpkg --print-architecture)" "$3" "$(sha256sum <"$work/layer.tar" | cut -c1-64)" >"$work/config.json"
  printf '[{"Config":"config.json","RepoTags":["localhost/%s:1"],"Layers":["layer.tar"]}]' "$1" >"$work/manifest.json"
  tar -C "$work" -cf "$D/images/$1.tar" config.json layer.tar manifest.json
}

make_images() {
  mkdir -p "$D"/images/{pause,busybox/{bin,tmp,etc}}
  cp "$KUBE_TOOLS/deb/usr/bin/catatonit" "$D/images/pause/"
  make_image pause "$D/images/pause" '{"Entrypoint":["/catatonit","-P"]}'
  # Debian has it in /bin, and Ubuntu in /usr/bin.
  cp "$(PATH=$KUBE_TOOLS/deb/bin:$KUBE_TOOLS/deb/usr/bin type -P busybox)" "$D/images/busybox/bin/"
  for applet in $("$D/images/busybox/bin/busybox" --list | grep -vx busybox); do
    ln -s busybox "$D/images/busybox/bin/$applet"
  done
  make_image busybox "$D/images/busybox" '{"Cmd":["sh"],"Env":["PATH=/bin"]}'
}

make_credentials() {
  local key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30)
  cd "$D/pki"
  openssl req -x509 "${key[@]}" -subj /CN=test-ca -keyout ca.key -out ca.crt \
    -addext keyUsage=critical,keyCertSign 2>/dev/null
  openssl req -x509 "${key[@]}" -CA ca.crt -CAkey ca.key -subj /O=system:masters/CN=admin \
    -keyout admin.key -out admin.crt -addext basicConstraints=CA:FALSE \
    -addext "subjectAltName=IP:$API,IP:10.96.0.1,DNS:kubernetes.default.svc" 2>/dev/null
  openssl genrsa -out accounts.key 2048 2>/dev/null
  cat >"$KUBECONFIG" <<END
apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "https://$API:6443", certificate-authority: $D/pki/ca.crt}}]
users: [{name: admin, user: {client-certificate: $D/pki/admin.crt, client-key: $D/pki/admin.key}}]
contexts: [{name: test, context: {cluster: test, user: admin, namespace: default}}]
current-context: test
END
}

has_cgroup_v2() { [ -e /sys/fs/cgroup/cgroup.controllers ]; }

enter_cgroup() { # NAME: moves this shell to a new cgroup, and prints its folders
  local c parent
  if has_cgroup_v2; then
    # A cgroup that holds processes cannot hand controllers on, so the new one is a child of the root.
    echo +cpu +cpuset +memory +pids >/sys/fs/cgroup/cgroup.subtree_control
    mkdir "/sys/fs/cgroup/$1"
    echo "/sys/fs/cgroup/$1"
    echo 0 >"/sys/fs/cgroup/$1/cgroup.procs"
    return
  fi
  # A child of this shell's own, so that limits above still hold.
  for c in "${CONTROLLERS[@]}"; do
    parent=/sys/fs/cgroup/$c$(sed -nE "s/^[0-9]+:(name=)?$c://p" /proc/self/cgroup)
    mkdir -p "$parent/$1"
    [ "$c" = cpuset ] && for f in cpuset.cpus cpuset.mems; do cat "$parent/$f" >"$parent/$1/$f"; done
    echo "$parent/$1"
    echo 0 >"$parent/$1/cgroup.procs"
  done
}

mount_sys() { # /sys as this network and cgroup namespace see it
  local v2=false
  has_cgroup_v2 && v2=true
  umount -l /sys
  mount -t sysfs sysfs /sys
  if $v2; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    # This shell leaves the namespace's root empty, which lets it hand controllers on.
    mkdir /sys/fs/cgroup/init
    echo 0 >/sys/fs/cgroup/init/cgroup.procs
    echo +cpu +cpuset +memory +pids >/sys/fs/cgroup/cgroup.subtree_control
    return
  fi
  mount -t tmpfs tmpfs /sys/fs/cgroup
  for c in "${CONTROLLERS[@]}"; do
    mkdir "/sys/fs/cgroup/$c"
    mount -t cgroup -o "${c/systemd/none,name=systemd}" cgroup "/sys/fs/cgroup/$c"
  done
}

node() { # N: runs in the node's own namespaces
  local n=$1 dir=$D/node$1
  hostname "node$n"
  mount_sys
  # The kubelet and containerd have fixed paths below these.
  mkdir -p "$dir"/{lib,log,cni,sysctl}
  mount --bind "$dir/lib" /var/lib
  mount --bind "$dir/log" /var/log
  mount -t tmpfs tmpfs /run
  # The kubelet would write these machine-wide settings: show it private copies with the values it wants.
  for s in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${s#*=}" >"$dir/sysctl/$(basename "${s%=*}")"
    mount --bind "$dir/sysctl/$(basename "${s%=*}")" "/proc/sys/${s%=*}"
  done
  mount --make-rshared /
  ip link set lo up
  ip link add eth0 type veth peer name "node$n" netns 1
  ip addr add "10.200.0.1$n/24" dev eth0
  ip link set eth0 up
  ip route add default via $API
  echo 1 >/proc/sys/net/ipv4/ip_forward # of this namespace only
  nsenter -t 1 -n sh -c "ip link set node$n master br0 up && ip route add 10.244.$n.0/24 via 10.200.0.1$n"

  cat >"$dir/cni/10-pods.conflist" <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
  "ipam": {"type": "host-local", "subnet": "10.244.$n.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
  cat >"$dir/containerd.toml" <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
grpc.address = "$dir/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true # without CAP_SYS_RESOURCE, no process may lower its score
disable_apparmor = true
disable_hugetlb_controller = true
cni = {bin_dir = "$KUBE_TOOLS/deb/usr/lib/cni", conf_dir = "$dir/cni"}
registry.mirrors."$API:5000".endpoint = ["http://$API:5000"] # for a test's own registry, if it starts one
END
  cat >"$dir/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$dir/containerd.sock
authentication: {x509: {clientCAFile: $D/pki/ca.crt}}
cgroupDriver: cgroupfs
protectKernelDefaults: true
oomScoreAdj: 0
failSwapOn: false
makeIPTablesUtilChains: false
volumePluginDir: /var/lib/kubelet/volume-plugins
resolvConf: ""
clusterDNS: [$API]
clusterDomain: cluster.local
evictionHard: {memory.available: "0%", nodefs.available: "0%", nodefs.inodesFree: "0%", imagefs.available: "0%"}
imageGCHighThresholdPercent: 100
END
  containerd --config "$dir/containerd.toml" >"$D/log/containerd$n" 2>&1 &
  retry 60 ctr -a "$dir/containerd.sock" version
  for image in "$D"/images/*.tar; do ctr -a "$dir/containerd.sock" -n k8s.io images import "$image"; done
  retry 180 kubectl get --raw /readyz
  # With its default, kube-proxy would resize the machine-wide connection table.
  kube-proxy --kubeconfig "$KUBECONFIG" --proxy-mode nftables --cluster-cidr 10.244.0.0/16 \
    --conntrack-max-per-core 0 --oom-score-adj 0 >"$D/log/proxy$n" 2>&1 &
  exec kubelet --config "$dir/kubelet.yaml" --kubeconfig "$KUBECONFIG" --node-ip "10.200.0.1$n" >"$D/log/kubelet$n" 2>&1
}

namespaces() { # the PID namespace comes last, since the process that waits for it must change its cgroup first
  mount_sys
  exec unshare --pid --fork --kill-child --mount-proc "$SELF" _cluster
}

cluster() { # runs as the first process of the cluster's namespaces
  ip link set lo up
  ip link add br0 type bridge
  ip addr add $API/24 dev br0
  ip link set br0 up
  echo 1 >/proc/sys/net/ipv4/ip_forward # of this namespace only
  ip route add 10.96.0.0/24 via 10.200.0.11 # Services, through the first node
  "$KUBE_TOOLS/deb/usr/bin/etcd" --data-dir "$D/etcd" --listen-client-urls http://127.0.0.1:2379 \
    --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380 >"$D/log/etcd" 2>&1 &
  kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address $API --advertise-address $API \
    --tls-cert-file "$D/pki/admin.crt" --tls-private-key-file "$D/pki/admin.key" --client-ca-file "$D/pki/ca.crt" \
    --kubelet-client-certificate "$D/pki/admin.crt" --kubelet-client-key "$D/pki/admin.key" \
    --kubelet-preferred-address-types InternalIP --authorization-mode RBAC --service-cluster-ip-range 10.96.0.0/24 \
    --service-account-issuer https://kubernetes.default.svc --service-account-key-file "$D/pki/accounts.key" \
    --service-account-signing-key-file "$D/pki/accounts.key" >"$D/log/apiserver" 2>&1 &
  for n in $(seq "$NODES"); do
    (enter_cgroup "node$n" >/dev/null && exec unshare --net --mount --uts --cgroup "$SELF" _node "$n") &
  done
  retry 180 kubectl get --raw /readyz
  kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
    --flex-volume-plugin-dir "$D/volume-plugins" --root-ca-file "$D/pki/ca.crt" \
    --service-account-private-key-file "$D/pki/accounts.key" >"$D/log/controllers" 2>&1 &
  kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 >"$D/log/scheduler" 2>&1 &
  printf 'cluster.local {\n bind %s\n kubernetes cluster.local {\n  kubeconfig %s test\n  ttl 1\n }\n}\n' \
    $API "$KUBECONFIG" >"$D/Corefile"
  coredns -conf "$D/Corefile" >"$D/log/coredns" 2>&1 &
  wait
}

init_pid() { tr -d ' ' <"/proc/$(cat "$D/pid")/task/$(cat "$D/pid")/children"; }
run() { nsenter -t "$(init_pid)" -n "$@"; }
nodes_usable() {
  [ "$(run kubectl get nodes -o jsonpath='{range .items[*]}{.spec.taints}{.status.conditions[?(@.type=="Ready")].status}{"\n"}{end}' \
    | grep -cx True)" = "$NODES" ]
}

up() {
  [ ! -e "$D" ] || { echo "$D exists: run 'down' first" >&2; exit 1; }
  mkdir -p "$D"/{log,pki}
  chmod 700 "$D"
  make_images
  make_credentials
  (enter_cgroup "kube-test-$$" >"$D/cgroups" \
    && exec setsid unshare --net --mount --uts --ipc --cgroup "$SELF" _namespaces) \
    >"$D/log/init" 2>&1 </dev/null &
  echo $! >"$D/pid"
  retry 240 nodes_usable
  retry 60 run kubectl get serviceaccount default # Pods are refused until it exists
  echo "ready in $SECONDS s"
}

down() {
  [ -e "$D/pid" ] || return 0
  local pid
  # Ending the first process of a PID namespace ends all of it, and its mounts and interfaces go with it.
  if pid=$(init_pid 2>/dev/null) && grep -qa _cluster "/proc/$pid/cmdline"; then
    kill -KILL "$pid"
    retry 60 test ! -e "/proc/$pid"
  fi
  while read -r cgroup; do
    [ ! -d "$cgroup" ] || retry 30 find "$cgroup" -depth -type d -delete
  done <"$D/cgroups"
  rm -rf "$D"
}

command=${1:-}
shift || true
case $command in
  install | up | down | run) "$command" "$@" ;;
  import) for sock in "$D"/node*/containerd.sock; do
    nsenter -t "$(init_pid)" -n -m ctr -a "$sock" -n k8s.io images import - <"$1"
  done ;;
  _namespaces) namespaces ;;
  _cluster) cluster ;;
  _node) node "$1" ;;
  *) sed -n 2,12p "$SELF"; exit 2 ;;
esac
