apiVersion: apps/v1
kind: Deployment
metadata:
  name: upperhand-trainer
spec:
  replicas: 1
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: upperhand
      app.kubernetes.io/component: trainer
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "6067"
    spec:
      automountServiceAccountToken: false
      # Otherwise the Service would add UPPERHAND_* variables, which are read as configuration.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: trainer
          image: upperhand
          args: [run, --role, trainer]
          env:
            - { name: UPPERHAND_SECRETS_DIR, value: /run/secrets/upperhand }
          ports:
            - { name: http, containerPort: 6067 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 500m, memory: 2Gi }
            limits: { memory: 8Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/upperhand, readOnly: true }
            - { name: secrets, mountPath: /run/secrets/upperhand, readOnly: true }
            - { name: cache, mountPath: /var/lib/upperhand }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: upperhand } }
        - { name: secrets, secret: { secretName: upperhand } }
        - { name: cache, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
