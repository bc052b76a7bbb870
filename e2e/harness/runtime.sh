# shellcheck shell=bash
# A node's container runtime: the one in $E2E_RUNTIME.

runtime_name() {
  if [[ -x $E2E_RUNTIME/crio ]]; then
    echo crio
  elif [[ -x $E2E_RUNTIME/containerd ]]; then
    echo containerd
  else
    die "$E2E_RUNTIME holds neither containerd nor crio"
  fi
}

configure_containerd() {
  mkdir -p /etc/containerd/certs.d
  cat >/etc/containerd/config.toml <<TOML
version = 2

[plugins."io.containerd.internal.v1.opt"]
  path = "/var/lib/containerd/opt"

[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "open.reg.test/pause:1"
  disable_apparmor = true
  restrict_oom_score_adj = true

[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "$UNPACKED/usr/lib/cni"

[plugins."io.containerd.grpc.v1.cri".registry]
  config_path = "/etc/containerd/certs.d"
TOML
}

configure_crio() {
  local path
  # Kubelet would ask for limits on huge pages, for which these cgroups have no controller.
  for path in /sys/kernel/mm/hugepages /sys/devices/system/node/node*/hugepages; do
    [[ ! -d $path ]] || mount -t tmpfs hidden "$path"
  done
  mkdir -p /etc/crio/crio.conf.d /etc/containers/{certs.d,registries.conf.d} /var/lib/containers/downloads
  jq -n '{default: [{type: "insecureAcceptAnything"}]}' | tee /etc/crio/policy.json >/etc/containers/policy.json
  cat >/etc/crio/crio.conf <<TOML
[crio]
storage_driver = "overlay"

[crio.runtime]
cgroup_manager = "cgroupfs"
conmon_cgroup = "pod"
default_runtime = "runc"
pinns_path = "$E2E_RUNTIME/pinns"

[crio.runtime.runtimes.runc]
runtime_path = "$E2E_TOOLS/bin/runc"
monitor_path = "$E2E_TOOLS/bin/conmon"
monitor_cgroup = "pod"

[crio.image]
pause_image = "open.reg.test/pause:1"
pause_command = ""
big_files_temporary_dir = "/var/lib/containers/downloads"

[crio.network]
plugin_dirs = ["$UNPACKED/usr/lib/cni"]
TOML
}

# Inside a node.
is_runtime_ready() {
  if [[ -S /run/crio/crio.sock ]]; then
    curl -fsS --unix-socket /run/crio/crio.sock http://crio/info
  else
    ctr --connect-timeout 1s version
  fi
}
