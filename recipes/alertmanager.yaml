# Sends each team's pull failures to its Slack channel, and the rest to the platform team's.
# It needs the chart value diagnoses.copyLabels: [team].
global:
  slack_api_url_file: /etc/alertmanager/secrets/slack/url

route:
  receiver: platform
  group_by: [alertname, namespace]
  group_wait: 10s
  routes:
    - matchers: ['alertname=~"ImagePull.*"', fix_in="Workload", label_team!=""]
      group_by: [alertname, namespace, label_team]
      receiver: team

receivers:
  - name: platform
    slack_configs:
      - &message
        channel: "#platform"
        send_resolved: true
        title: '{{ if eq .Status "resolved" }}Over: {{ end }}{{ .CommonLabels.alertname }} {{ .CommonLabels.namespace }}'
        text: |-
          {{ range .Alerts }}*{{ .Annotations.summary }}*
          {{ .Annotations.description }}
          {{ end }}
  - name: team
    slack_configs:
      - <<: *message
        channel: "#{{ .CommonLabels.label_team }}"
