# Needs a secret named tickwatch with TICKWATCH_DATABASE_URL and TICKWATCH_TOKEN, and your image in place of my-tasks.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tickwatch
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: tickwatch
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tickwatch
    spec:
      # Jobs get 25 s, and then their outcomes are stored.
      terminationGracePeriodSeconds: 40
      # The service below would otherwise set TICKWATCH_PORT and its kin.
      enableServiceLinks: false
      containers:
        - name: tickwatch
          image: my-tasks:1
          envFrom:
            - secretRef:
                name: tickwatch
          ports:
            - name: http
              containerPort: 8425
          startupProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 60
          # Never calls the database, so an outage restarts no pod.
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 3
            failureThreshold: 3
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
---
apiVersion: v1
kind: Service
metadata:
  name: tickwatch
spec:
  selector:
    app.kubernetes.io/name: tickwatch
  ports:
    - name: http
      port: 8425
      targetPort: http
