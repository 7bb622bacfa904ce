# For `promtool test rules`. Each alert has a host for which it fires, and one that comes close.
rule_files: [../../../deploy/prometheus-rules.yaml]
tests:
  - interval: 1m
    input_series:
      # The cause changes while the hang goes on.
      - {series: 'pping_stuck_step_seconds{instance="hung", cause="host"}', values: 0 40 0 0 0}
      - {series: 'pping_stuck_step_seconds{instance="hung", cause="late_rank"}', values: 0 0 100 160 0}
      - {series: 'pping_stuck_step_seconds{instance="brief", cause="host"}', values: 0 15 0 0 0}
      - {series: 'pping_stuck_step_seconds{instance="cold", cause="compilation"}', values: 0 40 100 160 0}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[10m])
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="EngineStuck", alertstate="firing", instance="hung", severity="critical"}', value: 3}
          - labels: '{alertname="EngineStepTakesMinutes", alertstate="firing", instance="cold", cause="compilation", severity="warning"}'
            value: 1
    alert_rule_test:
      - alertname: EngineStuck
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: hung, severity: critical}
            exp_annotations:
              summary: The engine on hung has made no progress for 1m 40s.
              description: Run `pping report` on its capture. The first finding shows which rank blocks the engine, and in which code.
      - {alertname: EngineStuck, eval_time: 4m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'up{job="default/pping", instance="bad"}', values: 0x30}
      - {series: 'up{job="pping", instance="restarted"}', values: 1x27 0 0 0}
      - {series: 'up{job="node", instance="another exporter"}', values: 0x30}
      - {series: 'pping_updated_timestamp_seconds{instance="bad"}', values: 0x30}
      - {series: 'pping_updated_timestamp_seconds{instance="good"}', values: 0+60x30}
      - {series: 'pping_lost_total{instance="bad", kind="records", resumed="1"}', values: 0+5x30}
      - {series: 'pping_lost_total{instance="one burst", kind="records"}', values: 0x20 9000x9}
      - {series: 'pping_overhead_seconds_total{instance="bad"}', values: 0+6x30}
      - {series: 'pping_working_seconds_total{instance="bad"}', values: 0+60x30}
      - {series: 'pping_overhead_seconds_total{instance="good"}', values: 0+1x30}
      - {series: 'pping_working_seconds_total{instance="good"}', values: 0+60x30}
      - {series: 'pping_overhead_seconds_total{instance="idle"}', values: 0+1x30}
      - {series: 'pping_working_seconds_total{instance="idle"}', values: 0+1x30}
      - {series: 'pping_gpu_throttled_by_heat_ratio{instance="bad", gpu="3"}', values: 1x30}
      - {series: 'pping_gpu_throttled_by_hardware_ratio{instance="bad", gpu="3"}', values: 1x30}
      - {series: 'pping_gpu_throttled_by_heat_ratio{instance="good", gpu="0"}', values: 0x25 1x4}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="PpingCollectorDown", instance="bad"}', value: 1}
          - {labels: '{alertname="PpingMetricsStale", instance="bad"}', value: 1}
          - {labels: '{alertname="PpingLosesRecords", instance="bad"}', value: 1}
          - {labels: '{alertname="PpingOverheadHigh", instance="bad"}', value: 1}
          - {labels: '{alertname="GpuThrottled", instance="bad"}', value: 1}
