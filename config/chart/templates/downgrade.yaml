{{- if and .Values.crds.install (not .Values.crds.allowDowngrade) }}
{{- $crd := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "trainedmodels.modelshard.dev" }}
{{- $installed := dig "metadata" "labels" "app.kubernetes.io/version" "0.0.0" $crd }}
{{- if gt ((semver $installed).Compare (semver .Chart.AppVersion)) 0 }}
{{- fail (printf "the cluster has modelshard %s and this is %s; use the newer chart, or set crds.allowDowngrade" $installed .Chart.AppVersion) }}
{{- end }}
{{- end }}
