# Each node has to load the module nvme-tcp or nvme-rdma at boot. If kubelet's folder is not /var/lib/kubelet,
# replace that path everywhere below.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nvmeofd-node
  namespace: nvmeofd
spec:
  selector:
    matchLabels: {app: nvmeofd-node}
  template:
    metadata:
      labels: {app: nvmeofd-node}
    spec:
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      tolerations: [{operator: Exists}]
      # Connections have to outlive this pod and its network.
      hostNetwork: true
      containers:
        - name: driver
          image: nvmeofd-csi
          args:
            - --endpoint=unix:///var/lib/kubelet/plugins/nvmeofd/csi.sock
            - --registration-socket=/var/lib/kubelet/plugins_registry/nvmeofd.sock
            # Clusters that share a server each need another word in place of "kubernetes".
            - --host-nqn=nqn.2026-12.local.nvmeofd:kubernetes:$(NODE_NAME)
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          securityContext: {privileged: true}
          volumeMounts:
            - {name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional}
            - {name: dev, mountPath: /dev}
            - {name: sys, mountPath: /sys}
      volumes:
        - {name: kubelet, hostPath: {path: /var/lib/kubelet, type: Directory}}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
