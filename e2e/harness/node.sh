# shellcheck shell=bash
# A node: its runtime, kubelet and kube-proxy, with a network, /etc, /run, /var/lib and /var/log of their own.

boot_node() {
  local node=$1 path runtime
  # Tells `up` not to wait for a node that failed to boot.
  trap 'touch "$DAEMONS/node.stopped"' EXIT
  hostname "$node"
  make_etc_private "$node"
  for path in /run /var/lib /var/log; do
    mkdir -p "$E2E_STATE/$node$path"
    mount --bind "$E2E_STATE/$node$path" "$path"
  done
  mount_node_sys
  shield_kernel_settings
  mount --make-rshared /
  connect_node "$node"
  runtime=$(runtime_name)
  "configure_$runtime"
  configure_kubelet

  supervise "$node-runtime" "$runtime"
  wait_until is_runtime_ready
  supervise "$node-kubelet" kubelet --config=/var/lib/kubelet/config.yaml --config-dir=/etc/kubernetes/kubelet.conf.d \
    "--kubeconfig=$PKI/$node.kubeconfig" "--node-ip=$(node_address "$node")" \
    "--container-runtime-endpoint=unix:///run/$runtime/$runtime.sock"
  supervise "$node-proxy" kube-proxy "--kubeconfig=$KUBECONFIG" --proxy-mode=nftables "--cluster-cidr=$POD_RANGE" \
    --conntrack-max-per-core=0 --oom-score-adj=0
  wait
}

# Kubelet sets these for the whole machine unless they have its values already, so it is shown files that do.
shield_kernel_settings() {
  local setting value copy
  while read -r setting value; do
    [[ -e /proc/sys/$setting ]] || continue
    copy=/run/sysctl.${setting//\//.}
    echo "$value" >"$copy"
    mount --bind "$copy" "/proc/sys/$setting"
  done <<'TABLE'
kernel/keys/root_maxbytes 25000000
kernel/keys/root_maxkeys 1000000
kernel/panic 10
kernel/panic_on_oops 1
vm/overcommit_memory 1
vm/panic_on_oom 0
TABLE
}

connect_node() {
  local node=$1 peer
  ip link set lo up
  ip link set eth0 up
  ip address add "$(node_address "$node")/24" dev eth0
  ip route add default via "$HUB"
  for peer in "${NODES[@]}"; do
    [[ $peer == "$node" ]] || ip route add "$(node_pod_range "$peer")" via "$(node_address "$peer")"
  done
  mkdir -p /etc/cni/net.d
  jq -n --arg subnet "$(node_pod_range "$node")" '{cniVersion: "0.4.0", name: "pods", plugins: [
    {type: "bridge", isDefaultGateway: true, hairpinMode: true, ipam: {type: "host-local", $subnet}}]}' \
    >/etc/cni/net.d/pods.conflist
}

configure_kubelet() {
  mkdir -p /var/lib/kubelet /etc/kubernetes/{kubelet.conf.d,manifests}
  cat >/var/lib/kubelet/config.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  x509: {clientCAFile: "$PKI/ca.crt"}
featureGates: {ImageVolume: true, KubeletInUserNamespace: true}
staticPodPath: /etc/kubernetes/manifests
fileCheckFrequency: 2s
# Many tests pull at once, and one's hanging registry must not hold up the others.
maxPods: 250
registryPullQPS: 0
serializeImagePulls: false
# The machine's memory, swap and disk are not this node's to manage.
cgroupsPerQOS: false
enforceNodeAllocatable: [none]
evictionHard: {memory.available: 1Mi}
failSwapOn: false
imageGCHighThresholdPercent: 100
oomScoreAdj: 0
YAML
}

# NODE [COMMAND...]
exec_in_node() {
  [[ -f $E2E_STATE/${1:-}.pid ]] || die "the nodes are: ${NODES[*]}"
  exec nsenter --target "$(<"$E2E_STATE/$1.pid")" --net --mount --uts "--wdns=$PWD" "${2:-bash}" "${@:3}"
}
