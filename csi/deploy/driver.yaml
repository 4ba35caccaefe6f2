apiVersion: v1
kind: Namespace
metadata:
  name: nvmeofd
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: nvmeofd
spec:
  # Attaching is what lets a node in, and detaching is what fences it.
  attachRequired: true
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent]
