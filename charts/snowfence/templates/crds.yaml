{{- /* Helm never upgrades what is in crds/. These are templates, and are kept so that an uninstall deletes no object. */}}
{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "files/snowfence.dev_*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $_ := set $crd.metadata.annotations "helm.sh/resource-policy" "keep" }}
{{- include "snowfence.object" (list $ $crd "") }}
{{- end }}
{{- end }}
