{{/* How long a diagnosis outlives its series, which covers a change of leader. */}}
{{- define "pulldoctor.alerts.grace" -}}2m{{- end }}

{{/* The diagnoses whose 0-or-1 series has been 1 throughout a delay. Takes (list SERIES DELAY). */}}
{{- define "pulldoctor.alerts.held" -}}
(last_over_time({{ first . }}[{{ include "pulldoctor.alerts.grace" . }}] offset {{ last . }}) == 1 unless min_over_time({{ first . }}[{{ last . }}]) == 0)
{{- end }}

{{/* The diagnoses whose series has kept one value above 0 throughout a delay. Takes (list SERIES DELAY). */}}
{{- define "pulldoctor.alerts.steady" -}}
(last_over_time({{ first . }}[{{ include "pulldoctor.alerts.grace" . }}] offset {{ last . }}) > 0 unless changes({{ first . }}[{{ last . }}]) > 0)
{{- end }}

{{/* An alert's labels and annotations. Takes a dict: root, alert (its values), summary, description and docs. */}}
{{- define "pulldoctor.alerts.text" -}}
{{- $rule := .root.Values.prometheusRule -}}
labels:
  {{- merge (dict "severity" .alert.severity) ($rule.alertLabels | default dict) | toYaml | nindent 2 }}
annotations:
  summary: {{ quote .summary }}
  {{- $docs := .docs | default "causes.md#{{ $labels.cause | toLower }}" }}
  {{- $url := printf "%s/%s" (trimSuffix "/" $rule.docsUrl) $docs }}
  description: {{ ternary (printf "%s\nMore: %s" .description $url) .description (not (empty $rule.docsUrl)) | quote }}
  {{- if $rule.docsUrl }}
  runbook_url: {{ quote $url }}
  {{- end }}
{{- end }}
