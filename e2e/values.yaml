# The install that the tests and the demo share. `e2e/cluster deploy` adds the image's tag and the cluster's CA.
image:
  repository: open.reg.test/pulldoctor
probes:
  # Holds the hub's second address, which is what *.denied.test resolves to.
  deniedRanges: [10.210.9.0/24]
diagnoses:
  copyLabels: [team]
# A debug build shares two cores with the whole cluster, and with the chart's small requests would get no turn.
controller:
  resources:
    requests: {cpu: 500m}
agent:
  enabled: true
  hostPaths: [{path: /var/lib/kubelet/config.yaml, type: File}]
  resources:
    requests: {cpu: 250m}
