# shellcheck shell=bash
# Starts, enters and removes the cluster. All of it lives in one PID namespace, and ends with that one's first process.

CLUSTER_ENVIRONMENT=("KUBECONFIG=$PKI/admin.kubeconfig" "KUBECACHEDIR=$E2E_STATE/cache/kube"
  "HELM_CACHE_HOME=$E2E_STATE/cache/helm" "SSL_CERT_FILE=$PKI/ca.crt" "CURL_CA_BUNDLE=$PKI/ca.crt")

up() {
  local runtime
  install_tools
  runtime=$(runtime_name)
  down
  mkdir -p "${E2E_STATE%/*}"
  mkdir "$E2E_STATE" "$E2E_STATE/log" "$DAEMONS"
  cluster_cgroups >"$E2E_STATE/cgroups"
  make_pki
  setsid env -i "PATH=$PATH" "HOME=$E2E_STATE" "E2E_STATE=$E2E_STATE" "E2E_TOOLS=$E2E_TOOLS" \
    "E2E_RUNTIME=$E2E_RUNTIME" "${CLUSTER_ENVIRONMENT[@]}" \
    unshare --net --mount --uts --ipc --pid --mount-proc --kill-child "$SELF" boot-hub "$E2E_STATE" \
    </dev/null >"$E2E_STATE/log/hub.log" 2>&1 &
  echo $! >"$E2E_STATE/unshare.pid"

  local deadline=$((SECONDS + 180))
  until "$SELF" run kubectl wait --for=condition=Ready --timeout=5s "${NODES[@]/#/node/}" &>/dev/null; do
    if ! kill -0 $! 2>/dev/null || ls "$DAEMONS"/*.stopped >&2 2>/dev/null || ((SECONDS > deadline)); then
      tail -n 3 "$E2E_STATE"/log/*.log | cut -c1-300 >&2
      die "the cluster did not start; logs are in $E2E_STATE/log"
    fi
    sleep 0.5
  done
  wait_until "$SELF" run kubectl get serviceaccount default
  say "up, with $("$runtime" --version | head -n 1 | cut -d' ' -f1,3); logs are in $E2E_STATE/log"
}

down() {
  local pid
  [[ -e $E2E_STATE ]] || return 0
  ! is_hub 1 || die "the cluster can't be removed from inside"
  rmdir "$E2E_STATE" 2>/dev/null && return
  [[ -O $E2E_STATE && -f $E2E_STATE/cgroups ]] || die "$E2E_STATE was not made by this script; not removing it"
  if pid=$(hub_pid); then
    kill -KILL "$pid"
    wait_until test ! -e "/proc/$pid"
  fi
  remove_cgroups
  rm -rf --one-file-system "$E2E_STATE"
}

# Whether this process is the hub of this very cluster, and not a later owner of its number.
is_hub() {
  local arguments
  mapfile -d '' arguments 2>/dev/null <"/proc/$1/cmdline" && [[ ${arguments[*]} == *" boot-hub $E2E_STATE" ]]
}

hub_pid() {
  local parent child
  parent=$(cat "$E2E_STATE/unshare.pid" 2>/dev/null) || return
  child=$(grep -ls "^PPid:[[:space:]]*$parent\$" /proc/[0-9]*/status | cut -d/ -f3) || true
  is_hub "$child" && echo "$child"
}

is_up() { is_hub 1 || hub_pid >/dev/null; }

# Starts this script again inside the hub, unless it already runs there.
enter_hub() {
  local pid
  ! is_hub 1 || return 0
  become_root "$@"
  pid=$(hub_pid) || die "no cluster is running in $E2E_STATE: run 'e2e/cluster up'"
  exec nsenter --target "$pid" --net --mount --uts --ipc --pid "--wdns=$PWD" \
    env -u http_proxy -u https_proxy -u all_proxy -u HTTP_PROXY -u HTTPS_PROXY -u ALL_PROXY \
    "${CLUSTER_ENVIRONMENT[@]}" "$SELF" "$@"
}
