apiVersion: v1
kind: ServiceAccount
metadata:
  name: threadcrew
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: threadcrew
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, list, watch, delete, deletecollection]
  # An exec over a WebSocket requires `get`, and newer clusters require `create` as well.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create, get, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: threadcrew
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: threadcrew
subjects:
  - kind: ServiceAccount
    name: threadcrew
