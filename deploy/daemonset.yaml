apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: jvmscope
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: jvmscope
  template:
    metadata:
      labels:
        app.kubernetes.io/name: jvmscope
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
        kubernetes.io/arch: amd64
      tolerations:
        - operator: Exists
      containers:
        - name: jvmscope
          # Build it from deploy/Dockerfile, push it, and name it here.
          image: jvmscope
          args: [serve, --listen, ":9464"]
          ports:
            - name: metrics
              containerPort: 9464
          readinessProbe:
            httpGet: { path: /healthz, port: metrics }
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            initialDelaySeconds: 60
          resources:
            requests: { cpu: 10m, memory: 96Mi }
            limits: { memory: 256Mi }
          securityContext:
            # Kubernetes gives added capabilities to root alone.
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            seccompProfile: { type: RuntimeDefault }
            # The default profile forbids reading processes that are outside it. This field needs Kubernetes 1.30.
            appArmorProfile: { type: Unconfined }
            capabilities:
              drop: [ALL]
              # Before Linux 6.10, add SYS_ADMIN, and allow privilege escalation, which it implies.
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, CHECKPOINT_RESTORE]
