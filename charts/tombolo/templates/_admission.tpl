{{/* Which writes are judged: by the webhook, or outside watchNamespaces by a policy. */}}

{{- define "tombolo.judged.infras" -}}
rules:
  - apiGroups: [hostedcluster.densityops.com]
    apiVersions: [v1alpha1]
    resources: [infras]
    operations: [CREATE, UPDATE]
    scope: Namespaced
{{- /* Removing a finalizer is an UPDATE. Neither an outage nor an invalid stored spec may block it. */}}
matchConditions:
  - name: spec-is-new-or-changed
    expression: >-
      oldObject == null || has(object.spec) != has(oldObject.spec) ||
      (has(object.spec) && object.spec != oldObject.spec)
{{- end -}}

{{- define "tombolo.judged.hostedclusters" -}}
rules:
  - apiGroups: [hypershift.openshift.io]
    apiVersions: ["*"]
    resources: [hostedclusters]
    operations: [CREATE, UPDATE]
    scope: Namespaced
{{- /* HyperShift's own updates must never depend on this webhook. */}}
matchConditions:
  - name: adds-or-changes-our-annotations
    {{- /* A server-side apply that removes the last annotation leaves a null, and an error here refuses the write. */}}
    expression: >-
      has(object.metadata.annotations) && object.metadata.annotations != null &&
      object.metadata.annotations.exists(name,
      name.startsWith('hostedcluster.densityops.com/') && (oldObject == null ||
      !has(oldObject.metadata.annotations) || !(name in oldObject.metadata.annotations) ||
      oldObject.metadata.annotations[name] != object.metadata.annotations[name]))
{{- end -}}
