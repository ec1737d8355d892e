apiVersion: apps/v1
kind: Deployment
metadata:
  name: upperhand-selector
spec:
  replicas: 2
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: upperhand
      app.kubernetes.io/component: selector
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "6066"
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
        - name: selector
          image: upperhand
          args: [run, --role, selector]
          env:
            - { name: UPPERHAND_SECRETS_DIR, value: /run/secrets/upperhand }
          ports:
            - { name: http, containerPort: 6066 }
          # The Service goes on sending calls to a stopping pod for some seconds.
          lifecycle:
            preStop:
              sleep: { seconds: 10 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          # Not /readyz: with Redis away a selector still answers, so it must stay in the Service.
          readinessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 2Gi }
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
---
apiVersion: v1
kind: Service
metadata:
  name: upperhand
spec:
  selector:
    app.kubernetes.io/name: upperhand
    app.kubernetes.io/component: selector
  ports:
    - { name: http, port: 6066, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: upperhand-selector
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: upperhand
      app.kubernetes.io/component: selector
