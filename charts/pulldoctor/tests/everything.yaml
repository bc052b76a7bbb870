# Turns on every optional template, for `helm lint` and the tests.
watchNamespaces: [shop, blog]
excludeNamespaces: [kube-system]
readSecrets: false
commonLabels: {owner: platform}
diagnoses: {copyLabels: [example.com/owner]}
agent: {enabled: true, namespace: agents, preset: openshift}
earlyWarning: {enabled: true}
networkPolicy: {enabled: true}
serviceMonitor: {enabled: true}
dashboard: {enabled: true}
prometheusRule:
  enabled: true
  docsUrl: https://docs.example.com/
  alertLabels: {team: platform}
