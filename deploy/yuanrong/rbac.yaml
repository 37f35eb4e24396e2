# What `enableVPCManage` needs. Run fngate as this account, and change `default` to its namespace.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fngate-yuanrong
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fngate-yuanrong
rules:
  - apiGroups: [patservice.cap.io]
    resources: [pats]
    verbs: [list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fngate-yuanrong
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fngate-yuanrong
subjects:
  - kind: ServiceAccount
    name: fngate-yuanrong
    namespace: default
