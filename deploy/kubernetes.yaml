# vLLM with the collector as a sidecar, scraped through the Prometheus Operator. Needs Kubernetes 1.29.
# docs/reference/engines.md explains the sidecar, and docs/reference/metrics.md the metrics.
#
#   kubectl create secret generic pping --from-literal=token="$(openssl rand -hex 32)"
#   kubectl apply -f kubernetes.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: qwen
spec:
  serviceName: qwen
  replicas: 2
  selector:
    matchLabels: {app: qwen}
  template:
    metadata:
      labels: {app: qwen}
    spec:
      initContainers:
        # It has no probes, because vLLM would wait for them.
        - name: pping
          image: my-vllm # vLLM's image, with pping-cupti installed
          restartPolicy: Always
          # While a sidecar's container is down, its pod gets no traffic. So the shell stays, and restarts the collector.
          # With ulimit, a collector that needs too much memory ends alone, before the container is killed.
          command:
            - sh
            - -c
            - |
              ulimit -d 1572864
              trap 'kill $!; wait; exit 0' TERM INT
              while true; do
                pping collect -o /captures/qwen &
                wait $!
                sleep 2 &
                wait $!
              done
          env:
            # CUDA's images set this to `all`, which would give the sidecar every GPU of the node.
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - {name: PPING_SOCKET, value: /run/pping/collector.sock}
            - {name: PPING_MAX_SIZE, value: 4Gi}
            - {name: PPING_LISTEN, value: "0.0.0.0:8766"}
            - name: PPING_TOKEN # without the secret, there is a capture but no dashboard and no /metrics
              valueFrom:
                secretKeyRef: {name: pping, key: token, optional: true}
            # To push over OTLP as well, or instead:
            # - {name: OTEL_EXPORTER_OTLP_METRICS_ENDPOINT, value: "http://otel-collector:4318/v1/metrics"}
          ports:
            - {name: pping, containerPort: 8766}
          securityContext: {allowPrivilegeEscalation: false}
          # There is no limit on storage, because Kubernetes enforces that by evicting the whole pod.
          resources:
            requests: {cpu: 250m, memory: 512Mi, ephemeral-storage: 5Gi}
            limits: {cpu: "2", memory: 3Gi}
          volumeMounts:
            - {name: pping, mountPath: /run/pping}
            - {name: captures, mountPath: /captures}
      containers:
        - name: vllm
          image: my-vllm
          # In an image without pping-cupti, this runs plain vLLM.
          command: [sh, -c, 'command -v pping-vllm >/dev/null && exec pping-vllm "$@"; exec vllm "$@"', sh]
          args: [serve, Qwen/Qwen3-8B]
          env:
            - {name: PPING_SOCKET, value: /run/pping/collector.sock}
            - {name: PPING_SIDECAR, value: "1"}
          ports:
            - {name: http, containerPort: 8000}
          # For sampling. If your cluster's policy forbids it, remove this line: kernels are then still timed.
          securityContext: {capabilities: {add: [SYS_ADMIN]}}
          resources: {limits: {nvidia.com/gpu: 1}}
          volumeMounts:
            - {name: pping, mountPath: /run/pping}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: pping, emptyDir: {}}
        - {name: captures, emptyDir: {}} # lasts as long as the pod; the pod would wait for a persistent volume
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 2Gi}} # vLLM needs more than a container's 64 MB
---
apiVersion: v1
kind: Service
metadata:
  name: qwen
spec:
  clusterIP: None
  selector: {app: qwen}
  ports:
    - {name: http, port: 8000}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: pping
spec:
  selector:
    matchLabels: {app: qwen}
  podMetricsEndpoints:
    - port: pping
      interval: 15s
      authorization:
        credentials: {name: pping, key: token}
