{{- /* Stops before anything changes, if a data plane serves that could not start again. `helm template` sees no cluster. */}}
{{- if .Capabilities.APIVersions.Has "hostedcluster.densityops.com/v1alpha1/Infra" }}
{{- $isOpenShift := lookup "v1" "ConfigMap" "openshift-multus" "cni-sysctl-allowlist" }}
{{- $unisolated := list }}
{{- range (lookup "hostedcluster.densityops.com/v1alpha1" "Infra" "" "").items }}
{{- $namespace := .metadata.namespace }}
{{- $isWatched := or (not $.Values.watchNamespaces) (has $namespace $.Values.watchNamespaces) }}
{{- $holder := dig "status" "holder" "name" "" . }}
{{- $reasons := dict }}
{{- range dig "status" "conditions" list . }}
{{- $_ := set $reasons .type .reason }}
{{- end }}
{{- if and $isWatched $holder (eq (get $reasons "Ready") "Serving") (not (dig "spec" "networkConfig" "allowUnisolated" false .)) }}
{{- $pods := lookup "apps/v1" "StatefulSet" $namespace (regexReplaceAll "-[01]$" $holder "") }}
{{- $lacksTuning := and (not $isOpenShift) (dig "metadata" "annotations" "hostedcluster.densityops.com/tuning" "" $pods) }}
{{- if or $lacksTuning (eq (get $reasons "Isolated") "ForwardingOn") }}
{{- $unisolated = append $unisolated (printf "%s/%s" $namespace .metadata.name) }}
{{- end }}
{{- end }}
{{- end }}
{{- with $unisolated }}
{{- fail (printf "nothing was changed, since the data planes of these Infras run without turning IP forwarding off, and this release starts no such pod: %s. For each, install the tuning and loopback CNI plugins on the nodes and delete its StatefulSet; or apply this release's CRD and set spec.networkConfig.allowUnisolated. CHANGELOG.md has the commands." (join ", " .)) }}
{{- end }}
{{- end }}
