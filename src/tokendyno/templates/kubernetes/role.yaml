# All that tokendyno may do in the cluster: kubectl apply -f role.yaml
# Whoever creates Jobs can mount any Secret of their namespace, so the runners, with their GitHub key, have another.
apiVersion: v1
kind: Namespace
metadata:
  name: NAMESPACE
  # No Pod may mount its node's files, among which are the Secrets of the runners on that node.
  labels:
    pod-security.kubernetes.io/enforce: baseline
    pod-security.kubernetes.io/warn: baseline
---
apiVersion: v1
kind: Namespace
metadata: {name: NAMESPACE-runners}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: tokendyno, namespace: NAMESPACE-runners}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tokendyno, namespace: NAMESPACE}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, patch, list, delete]}
  - {apiGroups: [""], resources: [pods, events], verbs: [list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]} # its own only, for `doctor` to read the labels
  # Each belongs to a Job, and goes with it.
  - {apiGroups: [""], resources: [secrets, services], verbs: [create]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tokendyno, namespace: NAMESPACE}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tokendyno}
subjects: [{kind: ServiceAccount, name: tokendyno, namespace: NAMESPACE-runners}]
---
# Nodes belong to no namespace. Their labels name the device that a baseline is filed under.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tokendyno}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tokendyno-NAMESPACE}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tokendyno}
subjects: [{kind: ServiceAccount, name: tokendyno, namespace: NAMESPACE-runners}]
