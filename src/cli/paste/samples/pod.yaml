apiVersion: v1
kind: Pod
metadata:
  annotations:
    kubectl.kubernetes.io/last-applied-configuration: |
      {"apiVersion":"v1","kind":"Pod","metadata":{"annotations":{},"name":"web","namespace":"shop"},"spec":{"containers":[{"image":"registry.lab/team/app:9","name":"app"},{"image":"private.lab:5443/team/app:1.4.2","name":"proxy"}],"imagePullSecrets":[{"name":"regcred"}]}}
  creationTimestamp: "2026-12-25T05:52:29Z"
  generation: 1
  name: web
  namespace: shop
  resourceVersion: "353"
  uid: 5e5b37d6-ea1b-407d-bfad-93d09db04089
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2026-12-25T05:52:31Z"
    observedGeneration: 1
    status: "True"
    type: PodReadyToStartContainers
  - lastProbeTime: null
    lastTransitionTime: "2026-12-25T05:52:29Z"
    observedGeneration: 1
    status: "True"
    type: Initialized
  - lastProbeTime: null
    lastTransitionTime: "2026-12-25T05:52:29Z"
    message: 'containers with unready status: [app proxy]'
    observedGeneration: 1
    reason: ContainersNotReady
    status: "False"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-25T05:52:29Z"
    message: 'containers with unready status: [app proxy]'
    observedGeneration: 1
    reason: ContainersNotReady
    status: "False"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2026-12-25T05:52:29Z"
    observedGeneration: 1
    status: "True"
    type: PodScheduled
  containerStatuses:
  - image: registry.lab/team/app:9
    imageID: ""
    lastState: {}
    name: app
    ready: false
    restartCount: 0
    started: false
    state:
      waiting:
        message: 'Back-off pulling image "registry.lab/team/app:9": ErrImagePull:
          rpc error: code = NotFound desc = failed to pull and unpack image "registry.lab/team/app:9":
          failed to resolve reference "registry.lab/team/app:9": registry.lab/team/app:9:
          not found'
        reason: ImagePullBackOff
    volumeMounts:
    - mountPath: /var/run/secrets/kubernetes.io/serviceaccount
      name: kube-api-access-ns2kn
      readOnly: true
      recursiveReadOnly: Disabled
  - image: private.lab:5443/team/app:1.4.2
    imageID: ""
    lastState: {}
    name: proxy
    ready: false
    restartCount: 0
    started: false
    state:
      waiting:
        message: 'Back-off pulling image "private.lab:5443/team/app:1.4.2": ErrImagePull:
          failed to pull and unpack image "private.lab:5443/team/app:1.4.2": failed
          to resolve reference "private.lab:5443/team/app:1.4.2": pulling from host
          private.lab:5443 failed with status code [manifests 1.4.2]: 401 Unauthorized'
        reason: ImagePullBackOff
    volumeMounts:
    - mountPath: /var/run/secrets/kubernetes.io/serviceaccount
      name: kube-api-access-ns2kn
      readOnly: true
      recursiveReadOnly: Disabled
  hostIP: 10.77.0.12
  hostIPs:
  - ip: 10.77.0.12
  observedGeneration: 1
  phase: Pending
  podIP: 10.78.2.2
  podIPs:
  - ip: 10.78.2.2
  qosClass: BestEffort
  startTime: "2026-12-25T05:52:29Z"
