# What restricted-v2 does about user ids. Each namespace's id follows from its name, so no manifest can count on one.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: assign-uid}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  matchConditions:
    - {name: states-none, expression: "!object.spec.?securityContext.?runAsUser.hasValue()"}
  variables:
    - {name: uid, expression: "1000600000 + size(request.namespace) * 10000"}
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >-
          Object{spec: Object.spec{securityContext: Object.spec.securityContext{
            runAsUser: int(variables.uid), fsGroup: int(variables.uid)}}}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: assign-uid}
spec: {policyName: assign-uid}
---
# Another id, or a capability, takes the right to use other constraints: the creator's, or that of the pod's account.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: restricted-v2}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  variables:
    - {name: uid, expression: "1000600000 + size(request.namespace) * 10000"}
    - name: fits
      expression: >-
        object.spec.?securityContext.?runAsUser.orValue(variables.uid) == variables.uid &&
        object.spec.containers.all(c, c.?securityContext.?runAsUser.orValue(variables.uid) == variables.uid &&
          c.?securityContext.?capabilities.?add.orValue([]).all(name, name == 'NET_BIND_SERVICE'))
  validations:
    - message: unable to validate against any security context constraint
      reason: Forbidden
      expression: >-
        variables.fits ||
        authorizer.group('security.openshift.io').resource('securitycontextconstraints')
          .name('privileged').check('use').allowed() ||
        authorizer.serviceAccount(request.namespace, object.spec.serviceAccountName)
          .group('security.openshift.io').resource('securitycontextconstraints').namespace(request.namespace)
          .name('tombolo-active-standby').check('use').allowed()
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: restricted-v2}
spec: {policyName: restricted-v2, validationActions: [Deny]}
