{{- if .Values.agent.enabled }}
{{- $name := include "pulldoctor.agentName" . }}
{{- $namespace := include "pulldoctor.agentNamespace" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels:
    {{- include "pulldoctor.labels" . | nindent 4 }}
{{ include "pulldoctor.grant" (dict "root" . "name" $name "namespace" .Release.Namespace "rules" (include "pulldoctor.rules.agent" .) "account" $name "accountNamespace" $namespace) }}
{{- if eq .Values.agent.preset "openshift" }}
---
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: {{ include "pulldoctor.globalName" $ }}.agent
  labels:
    {{- include "pulldoctor.labels" $ | nindent 4 }}
users: ["system:serviceaccount:{{ $namespace }}:{{ $name }}"]
allowHostDirVolumePlugin: true
allowHostNetwork: true
allowHostIPC: false
allowHostPID: false
allowHostPorts: false
allowPrivilegeEscalation: false
allowPrivilegedContainer: false
readOnlyRootFilesystem: true
requiredDropCapabilities: [ALL]
runAsUser: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
seccompProfiles: [runtime/default]
volumes: [hostPath, projected]
{{- end }}
{{- end }}
