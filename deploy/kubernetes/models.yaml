# Any replica may be asked for any model. The storage class must offer atomic renames, and flock
# locks that all nodes see.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: splatserve-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 100Gi }
