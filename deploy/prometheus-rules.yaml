# Alerts on the metrics of pping's collectors. docs/reference/metrics.md says how to load them.
# PpingCollectorDown expects a job whose name ends in "pping", as with the PodMonitor in kubernetes.yaml.
groups:
  - name: pping-engines
    rules:
      # The gauge is the hang's own duration, so these need no `for`.
      - alert: EngineStuck
        expr: max without (cause) (pping_stuck_step_seconds{cause!~"compilation|long_step"}) > 30
        labels: {severity: critical}
        annotations:
          summary: "The engine on {{ $labels.instance }} has made no progress for {{ $value | humanizeDuration }}."
          description: Run `pping report` on its capture. The first finding shows which rank blocks the engine, and in which code.
      - alert: EngineStepTakesMinutes
        expr: pping_stuck_step_seconds{cause=~"compilation|long_step"} > 120
        labels: {severity: warning}
        annotations:
          summary: "A step on {{ $labels.instance }} has run for {{ $value | humanizeDuration }} ({{ $labels.cause }})."
          description: The step is compiling or still launching work, so it may still finish. Its requests are waiting.
      - alert: GpuThrottled
        expr: pping_gpu_throttled_by_heat_ratio > 0.5 or pping_gpu_throttled_by_hardware_ratio > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Heat or a hardware slowdown throttles the clock of GPU {{ $labels.gpu }} on {{ $labels.instance }}."
          description: Check its cooling and its power supply. One slow GPU slows all ranks of its engine.

  - name: pping-profiler
    rules:
      - alert: PpingCollectorDown
        expr: up{job=~".*pping"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The collector on {{ $labels.instance }} does not answer."
          description: The engine keeps running, but nothing is recorded and hangs are not detected.
      - alert: PpingMetricsStale
        expr: time() - pping_updated_timestamp_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The figures from {{ $labels.instance }} are no longer updated."
          description: The collector cannot read its capture. Its log shows why.
      - alert: PpingLosesRecords
        expr: sum without (resumed) (rate(pping_lost_total{kind=~"records|steps|samples"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The profiler on {{ $labels.instance }} keeps losing {{ $labels.kind }}."
          description: Its figures are too low. The notes of `pping report` give the cause and the fix.
      - alert: PpingOverheadHigh
        expr: >-
          sum without (resumed) (rate(pping_overhead_seconds_total[10m]))
          / (sum without (resumed) (rate(pping_working_seconds_total[10m])) > 0.1) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The profiler blocks the engine on {{ $labels.instance }} for {{ $value | humanizePercentage }} of its time."
          description: Time whole graphs with `pping ctl graphs whole`, or record less.
