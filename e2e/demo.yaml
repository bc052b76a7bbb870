# Workloads for e2e/demo. The registries hold team/app:1.4.2.
---
# The tag has no v.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 3
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: app, image: "open.reg.test/team/app:v1.4.2"}]
---
# The Secret regcred would work, but the pod doesn't list it.
apiVersion: apps/v1
kind: Deployment
metadata: {name: billing}
spec:
  replicas: 1
  selector: {matchLabels: {app: billing}}
  template:
    metadata: {labels: {app: billing}}
    spec:
      containers: [{name: app, image: "private.reg.test:5443/team/app:1.4.2", imagePullPolicy: Always}]
---
# The Secret's key lacks the port.
apiVersion: apps/v1
kind: Deployment
metadata: {name: search}
spec:
  replicas: 1
  selector: {matchLabels: {app: search}}
  template:
    metadata: {labels: {app: search}}
    spec:
      imagePullSecrets: [{name: no-port}]
      containers: [{name: app, image: "private.reg.test:5443/team/app:1.4.2", imagePullPolicy: Always}]
---
# The registry speaks plain HTTP.
apiVersion: apps/v1
kind: Deployment
metadata: {name: reports}
spec:
  replicas: 1
  selector: {matchLabels: {app: reports}}
  template:
    metadata: {labels: {app: reports}}
    spec:
      containers: [{name: app, image: "plain.reg.test:5000/team/app:1.4.2"}]
---
# The node's mirror is down, and the upstream is out of reach.
apiVersion: apps/v1
kind: Deployment
metadata: {name: gateway}
spec:
  replicas: 1
  selector: {matchLabels: {app: gateway}}
  template:
    metadata: {labels: {app: gateway}}
    spec:
      nodeName: node2
      containers: [{name: app, image: "vendor.example.test/team/app:1.4.2"}]
---
# The registry never answers, so kubelet reports no error.
apiVersion: apps/v1
kind: Deployment
metadata: {name: archive}
spec:
  replicas: 1
  selector: {matchLabels: {app: archive}}
  template:
    metadata: {labels: {app: archive}}
    spec:
      containers: [{name: app, image: "open.reg.test/team/archive:1"}]
---
# Healthy, so it gets no diagnosis.
apiVersion: v1
kind: Pod
metadata: {name: healthy}
spec:
  imagePullSecrets: [{name: regcred}]
  containers: [{name: app, image: "private.reg.test:5443/team/app:1.4.2", imagePullPolicy: Always}]
