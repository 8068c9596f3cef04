# What a site's Kubernetes cluster needs besides the CRDs.
apiVersion: v1
kind: Namespace
metadata: {name: decentsched}
---
apiVersion: v1
kind: Namespace
metadata: {name: decentsched-guests}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: operator, namespace: decentsched}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: decentsched-operator}
rules:
  - {apiGroups: [decentsched.io], resources: [jobs, subsystems], verbs: [get, list, watch]}
  - {apiGroups: [decentsched.io], resources: [checkpoints], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [decentsched.io], resources: [jobs/status, subsystems/status, checkpoints/status], verbs: [update, patch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [decentsched-results], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: decentsched-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: decentsched-operator}
subjects: [{kind: ServiceAccount, name: operator, namespace: decentsched}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: operator, namespace: decentsched}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: operator, namespace: decentsched}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: operator}
subjects: [{kind: ServiceAccount, name: operator, namespace: decentsched}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: operator, namespace: decentsched-guests}
rules:
  - {apiGroups: [decentsched.io], resources: [jobs], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: operator, namespace: decentsched-guests}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: operator}
subjects: [{kind: ServiceAccount, name: operator, namespace: decentsched}]
---
# Anyone may knock. What they may read is decided by the role below.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: results-proxy, namespace: decentsched}
rules:
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["https:decentsched:results"], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: results-proxy, namespace: decentsched}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: results-proxy}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}]
---
# Bind this in a namespace to let someone use `decent logs` and `decent get` there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: decentsched-results}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [decentsched-results], verbs: [get]}
---
# Bind this to the operator in a namespace whose jobs may use its Secrets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: decentsched-secrets}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: decentsched-secrets, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: decentsched-secrets}
subjects: [{kind: ServiceAccount, name: operator, namespace: decentsched}]
---
apiVersion: v1
kind: Service
metadata: {name: decentsched, namespace: decentsched}
spec:
  ports: [{name: results, port: 8443}]
---
apiVersion: v1
kind: Pod
metadata: {name: operator, namespace: decentsched}
spec:
  serviceAccountName: operator
  containers: [{name: operator, image: never-pulled}]
---
apiVersion: v1
kind: Endpoints
metadata: {name: decentsched, namespace: decentsched}
subsets:
  - addresses: [{ip: SITE_ADDRESS, targetRef: {kind: Pod, name: operator, namespace: decentsched}}]
    ports: [{name: results, port: 8443}]
