# It needs the client certificate that `nvmeofctl certificates` made:
#
#   kubectl -n nvmeofd create secret generic nvmeofd-client --from-file=/etc/nvmeofd/certificates/clients/kubernetes
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nvmeofd-controller
  namespace: nvmeofd
spec:
  replicas: 2
  selector:
    matchLabels: {app: nvmeofd-controller}
  template:
    metadata:
      labels: {app: nvmeofd-controller}
    spec:
      serviceAccountName: nvmeofd-controller
      priorityClassName: system-cluster-critical
      # A dead node can be fenced only while a controller runs on another.
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: nvmeofd-controller}
      containers:
        - name: driver
          image: nvmeofd-csi
          args:
            - --endpoint=unix:///csi/csi.sock
            - --server=https://192.0.2.1:9421
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: certificates, mountPath: /etc/nvmeofd-csi, readOnly: true}
        - name: provisioner
          image: csi-provisioner
          args: [--csi-address=/csi/csi.sock, --leader-election, --timeout=60s, --default-fstype=ext4]
          volumeMounts: [{name: socket, mountPath: /csi}]
        - name: attacher
          image: csi-attacher
          args: [--csi-address=/csi/csi.sock, --leader-election, --timeout=60s]
          volumeMounts: [{name: socket, mountPath: /csi}]
        - name: resizer
          image: csi-resizer
          args: [--csi-address=/csi/csi.sock, --leader-election, --timeout=60s]
          volumeMounts: [{name: socket, mountPath: /csi}]
        # It needs the CRDs and the controller for volume snapshots. Leave it out if the cluster has none.
        - name: snapshotter
          image: csi-snapshotter
          args: [--csi-address=/csi/csi.sock, --leader-election, --timeout=60s]
          volumeMounts: [{name: socket, mountPath: /csi}]
      volumes:
        - {name: socket, emptyDir: {}}
        - name: certificates
          secret: {secretName: nvmeofd-client, defaultMode: 0400}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nvmeofd-controller
  namespace: nvmeofd
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nvmeofd-controller
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch, create, update, patch]}
  - apiGroups: [storage.k8s.io]
    resources: [csinodes, storageclasses, volumeattributesclasses]
    verbs: [get, list, watch]
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch, patch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments/status], verbs: [patch]}
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotclasses, volumesnapshots]
    verbs: [get, list, watch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents, volumesnapshotcontents/status]
    verbs: [get, list, watch, update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nvmeofd-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nvmeofd-controller}
subjects: [{kind: ServiceAccount, name: nvmeofd-controller, namespace: nvmeofd}]
---
# It can read the secrets of its own namespace only, so keep the volumes' keys there.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nvmeofd-controller
  namespace: nvmeofd
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nvmeofd-controller
  namespace: nvmeofd
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nvmeofd-controller}
subjects: [{kind: ServiceAccount, name: nvmeofd-controller, namespace: nvmeofd}]
