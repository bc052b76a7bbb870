# Shift-Q on a pod, a workload or a diagnosis says why it can't pull. Add this to ~/.config/k9s/plugins.yaml.
plugins:
  pulldoctor:
    shortCut: Shift-Q
    description: Why no pull?
    scopes: [pods, deployments, statefulsets, daemonsets, jobs, cronjobs, pulldiagnoses]
    command: sh
    background: false
    args:
      - -c
      - pulldoctor diagnose "$@" 2>&1 | less
      - sh
      - $RESOURCE_NAME/$NAME
      - --namespace=$NAMESPACE
      - --context=$CONTEXT
